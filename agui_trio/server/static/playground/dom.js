// Small helpers for the page. Text given to `element` only ever becomes text nodes.

export const $ = (id) => document.getElementById(id);
export const pretty = (value) => JSON.stringify(value, null, 2);

export function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter(Boolean));
  return node;
}

export function button(label, action, properties) {
  const node = element("button", { type: "button", ...properties }, label);
  node.onclick = () => reporting(action);
  return node;
}

export function onSubmit(form, action) {
  form.onsubmit = (event) => {
    event.preventDefault();
    reporting(action);
  };
}

/** Shows the text, or hides the node if there is none. */
export function show(node, text) {
  if (node.textContent !== text) node.textContent = text;
  node.hidden = !text;
}

export function showStatus(text, isWaiting = false) {
  if ($("status").textContent !== text) $("status").textContent = text;
  $("status").classList.toggle("waiting", isWaiting);
}

/** Not on a touch screen, where that would bring up the keyboard over the answer. */
export const returnToComposer = () => matchMedia("(hover: hover)").matches && $("text").focus();

export async function reporting(action) {
  try {
    await action();
  } catch (error) {
    if (error.name !== "AbortError") show($("problem"), error.message);
  }
}

/** Leaves the nodes that stay where they are, so that focus and selection are kept. */
export function setChildren(parent, nodes) {
  const wanted = new Set(nodes);
  for (const child of [...parent.children]) if (!wanted.has(child)) child.remove();
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

/** The second click of a double click would act on whatever had come up meanwhile. */
export function ignoreSecondClicks(node) {
  const ignore = (event) => {
    if (event.detail < 2 || !event.target.closest("button")) return;
    event.preventDefault();
    event.stopPropagation();
  };
  node.addEventListener("click", ignore, { capture: true });
}
