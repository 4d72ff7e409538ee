// Where the page is: its server, and the agent and thread in its address.

const given = new URLSearchParams(location.hash.slice(1));

// `crypto.randomUUID` is missing from pages served over plain HTTP.
export const newId = () =>
  crypto.getRandomValues(new BigUint64Array(2)).reduce((id, n) => id + n.toString(36), "");

export const serverUrl = location.origin + location.pathname.replace(/\/+$/, "");
export const place = { agent: given.get("agent"), thread: given.get("thread") || newId() };
export const addressOf = (fields) => `#${new URLSearchParams(fields)}`;

onhashchange = () => location.reload();
