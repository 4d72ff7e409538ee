// A message's content: text, or a list of text and attachments.

import { element } from "./dom.js";
import { serverUrl } from "./place.js";

export const partsOf = (content) => (Array.isArray(content) ? content : [{ type: "text", text: content }]);
export const nameOf = (part) => part.metadata?.filename ?? part.source.mimeType ?? part.type;

export const nodesOf = (content) =>
  partsOf(content).map((part) => (part.type === "text" ? element("div", {}, part.text) : attachment(part)));

// Nothing is fetched from an address that a model or a tool could have chosen.
function attachment(part) {
  const { type, value, mimeType } = part.source;
  const isOurs = type === "url" && URL.parse(value, serverUrl)?.href.startsWith(`${serverUrl}/attachments/`);
  const src = type === "data" ? `data:${mimeType};base64,${value}` : isOurs && value;
  if (part.type === "image" && src) return element("img", { loading: "lazy", src, alt: nameOf(part) });
  return element("div", { className: "chip" }, nameOf(part));
}

export async function partFrom(file) {
  const address = await new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(new Error(`${file.name} cannot be read.`));
    reader.readAsDataURL(file);
  });
  return {
    type: file.type.match(/^(image|audio|video)\//)?.[1] ?? "document",
    source: { type: "data", value: address.split(",")[1] ?? "", mimeType: file.type || "application/octet-stream" },
    metadata: { filename: file.name },
  };
}
