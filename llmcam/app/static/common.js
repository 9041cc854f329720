// What the page's parts share. Text reaches the document through textContent alone.

export const $ = (selector, root = document) => root.querySelector(selector);
export const $$ = (selector, root = document) => [...root.querySelectorAll(selector)];
export const clone = (id) => $(`template#${id}`).content.firstElementChild.cloneNode(true);
export const counted = (n, noun, nouns = `${noun}s`) => `${n.toLocaleString()}\u00a0${n === 1 ? noun : nouns}`;
export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
export const onClick = (selector, root, action) => $(selector, root).addEventListener("click", action);

/** A moment in words, with its date unless that is today. */
export function when(time) {
  const date = new Date(time);
  const today = date.toDateString() === new Date().toDateString();
  return date.toLocaleString([], { dateStyle: today ? undefined : "medium", timeStyle: "short" });
}

/** Set a node's text. Equal text is left alone, so that a selection lasts and a screen reader does not repeat it. */
export function write(node, text) {
  if (node.textContent !== (text || "")) node.textContent = text || "";
}

export function element(tag, className, text = "") {
  return Object.assign(document.createElement(tag), { className, textContent: text });
}

export function pill(node, text, tone) {
  write(node, text);
  node.dataset.tone = tone;
}

/** Make `list` show `items`. An item keeps its node, and with it the keyboard's focus. `node.item` is the latest. */
export function reconcile(list, items, key, create, update = () => {}) {
  const keys = items.map((item) => String(key(item)));
  const nodes = new Map([...list.children].map((node) => [node.dataset.key, node]));
  for (const [old, node] of nodes) if (!keys.includes(old)) node.remove();
  items.forEach((item, index) => {
    const node = nodes.get(keys[index]) ?? create(item);
    node.dataset.key = keys[index];
    node.item = item;
    update(node, item);
    if (list.children[index] !== node) list.insertBefore(node, list.children[index] ?? null);
  });
}

/** Make `select` offer these `[value, text]` pairs. */
export function offer(select, pairs) {
  reconcile(select, pairs, ([value]) => value, ([value]) => new Option("", value), (node, [, text]) => write(node, text));
}

/** Ask before something that cannot be undone. */
export function ask(question, consequence, yes) {
  const dialog = $("#ask");
  write($("h2", dialog), question);
  write($("p", dialog), consequence);
  write($(".primary", dialog), yes);
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => (dialog.onclose = () => resolve(dialog.returnValue === "yes")));
}

/** Show only those parts of `form` that belong to the kind that its radio buttons choose. */
export function byKind(form) {
  function show() {
    for (const part of $$("[data-kind]", form)) {
      part.hidden = part.dataset.kind !== form.elements.kind.value;
      for (const input of $$("input", part)) input.disabled = part.hidden;
    }
  }
  form.addEventListener("change", show);
  form.addEventListener("reset", () => setTimeout(show));
  show();
  return form;
}
