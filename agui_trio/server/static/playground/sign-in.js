// Asks for a key, if the server wants one.

import { $, onSubmit, show, showStatus } from "./dom.js";
import { read, savedKey, saveKey, signOut } from "./server.js";

/** The server's `/info`, once it lets this user in. */
export async function signIn() {
  const info = await read("/info").catch((error) => (error.status === 401 ? askForKey() : Promise.reject(error)));
  $("sign-out").hidden = !savedKey();
  $("sign-out").onclick = signOut;
  return info;
}

function askForKey() {
  showStatus("This server needs an API key.");
  $("sign-in").hidden = false;
  $("key").focus();
  return new Promise((resolve) =>
    onSubmit($("sign-in"), async () => {
      const key = $("key").value.trim();
      show($("problem"), "");
      const [stray] = key.match(/[^ -~]/u) ?? [];
      if (stray) throw new Error(`A key cannot hold the character ${stray}. Was it pasted with quotes around it?`);
      const info = await read("/info", { key }).catch((error) => {
        throw error.status === 401 ? new Error("The server does not know that key.") : error;
      });
      saveKey(key);
      [$("key").value, $("sign-in").hidden] = ["", true];
      resolve(info);
    }),
  );
}
