// The conversation. It is the server's, so every open page shows the same one.

import { $, $$, element, reconcile, write } from "./common.js";
import { api, follow, refresh } from "./server.js";
import { thumbnail } from "./viewer.js";

const [form, turns] = [$("#say"), $("#turns")];
const field = form.elements.message;
const toEnd = () => (turns.scrollTop = turns.scrollHeight);

function create({ role, text, pictures = [] }) {
  const turn = element("div", `turn ${role}`);
  const shown = element("ul", "pictures");
  shown.append(...pictures.map((snapshot) => thumbnail({ snapshot, message: "A picture of this answer" })));
  if (pictures.length) text = text.replace(/( Picture)?: [\w-]+\.jpe?g$/gm, ""); // Their files' names say nothing
  turn.append(...text.split("\n").map((line) => element("p", "line", line)), shown);
  return turn;
}

follow("chat", (messages) => {
  const first = messages.find(({ waiting }) => waiting);
  const bubbles = messages.flatMap((message) => {
    const { turn, waiting, failure } = message;
    const words = failure ?? (message === first ? "Thinking…" : "Next in line");
    return waiting || failure ? [message, { turn, role: failure ? "error" : "assistant waiting", text: words }] : message;
  });
  const before = turns.textContent;
  reconcile(turns, bubbles, ({ turn, role, text }) => `${turn} ${role} ${text}`, create);
  if (turns.textContent !== before) toEnd();
  if (first) soon();
});

let timer;
function soon() {
  clearTimeout(timer);
  timer = setTimeout(refresh, 700);
}

new ResizeObserver(toEnd).observe(turns); // Also when it comes into view

// The form is never busy: each message is sent after the one before, and one that is refused comes back.
let sending = Promise.resolve();
form.addEventListener("submit", (event) => {
  event.preventDefault();
  const message = field.value;
  form.reset();
  write($(".error", form), "");
  sending = sending
    .then(() => api("POST", "chat/queue", { message }))
    .catch((failure) => {
      field.value ||= message;
      write($(".error", form), failure.message);
    });
  sending.then(refresh);
});

for (const hint of $$(".hint")) {
  hint.addEventListener("click", () => {
    field.value = hint.textContent;
    form.requestSubmit();
  });
}
