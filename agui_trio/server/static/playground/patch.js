// JSON Patch, RFC 6902. The server has already checked that each patch applies.

const PLAIN_PROPERTY = { writable: true, enumerable: true, configurable: true };

export function patched(value, operations) {
  const root = { value };
  const locate = (pointer) => {
    const keys = `value${pointer}`.split("/").map((k) => k.replaceAll("~1", "/").replaceAll("~0", "~"));
    const last = keys.pop();
    return [keys.reduce((parent, key) => (Object.hasOwn(parent, key) ? parent[key] : {}), root), last];
  };
  const remove = ([parent, key]) => (Array.isArray(parent) ? parent.splice(key, 1) : delete parent[key]);
  for (let { op, path, from, value } of operations) {
    if (op === "move" || op === "copy") {
      const [parent, key] = locate(from);
      value = structuredClone(parent[key]);
      if (op === "move") remove([parent, key]);
    }
    const [parent, key] = locate(path);
    if (op === "test") continue;
    if (op === "remove") remove([parent, key]);
    else if (!Array.isArray(parent)) Object.defineProperty(parent, key, { value, ...PLAIN_PROPERTY });
    else parent.splice(key === "-" ? parent.length : key, op === "replace" ? 1 : 0, value);
  }
  return root.value;
}
