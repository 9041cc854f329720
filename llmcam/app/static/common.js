// What the page's parts share. Text reaches the document through textContent alone.

export const $ = (selector, root = document) => root.querySelector(selector);
export const clone = (id) => $(`template#${id}`).content.firstElementChild.cloneNode(true);
export const counted = (n, noun) => `${n.toLocaleString()}\u00a0${noun}${n === 1 ? "" : "s"}`;
export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

/** Set a node's text. Equal text is left alone, so that a selection lasts and a screen reader does not repeat it. */
export function write(node, text) {
  if (node.textContent !== (text ?? "")) node.textContent = text ?? "";
}

export function element(tag, className, text = "") {
  return Object.assign(document.createElement(tag), { className, textContent: text });
}

export function pill(node, text, tone) {
  write(node, text);
  node.dataset.tone = tone;
}

/** Call the API. A failure is thrown as a sentence for the user. */
export async function api(method, path, body) {
  const response = await fetch(`/api/${path}`, {
    method,
    headers: body && { "content-type": "application/json" },
    body: body && JSON.stringify(body),
    signal: AbortSignal.timeout(method === "GET" ? 20_000 : 900_000),
  }).catch(() => {
    throw new Error("The server does not answer. Check that llmcam serve is running.");
  });
  if (response.status === 401) throw new Error("The token has changed. Open the link that llmcam serve printed.");
  if (response.ok) return response;
  const problem = await response.json().catch(() => ({}));
  throw new Error(problem.detail ?? `The server failed with status ${response.status}.`);
}

/** Run what a user asked for in `box`, once at a time. A failure shows in its own error line. */
export async function attempt(box, action) {
  if (box.ariaBusy === "true") return;
  const error = $(":scope > .error", box);
  box.ariaBusy = "true";
  write(error, "");
  try {
    await action();
  } catch (failure) {
    write(error, failure.message);
  } finally {
    box.ariaBusy = "false";
    document.dispatchEvent(new Event("stale"));
  }
}

export function onSubmit(form, action) {
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    attempt(form, () => action(form.elements));
  });
}

/** Make `list` show `items`. An item keeps its node, and with it the keyboard's focus. */
export function reconcile(list, items, key, create, update = () => {}) {
  const keys = items.map((item) => String(key(item)));
  const nodes = new Map([...list.children].map((node) => [node.dataset.key, node]));
  for (const [old, node] of nodes) if (!keys.includes(old)) node.remove();
  items.forEach((item, index) => {
    const node = nodes.get(keys[index]) ?? create(item);
    node.dataset.key = keys[index];
    update(node, item);
    if (list.children[index] !== node) list.insertBefore(node, list.children[index] ?? null);
  });
}
