// Correcting the alert in the viewer, and the list of what has been taught.

import { $, ask, clone, onClick, reconcile, when, write } from "./common.js";
import { api, attempt, follow, onSubmit } from "./server.js";
import { viewer } from "./viewer.js";

const [box, form] = [$("#correct"), $("#correct form")];

viewer.addEventListener("item", () => {
  [box.hidden, form.hidden] = [viewer.item.things?.length !== 1, true];
  for (const line of [".done", ".error"]) write($(line, box), "");
  form.reset();
});

async function correct(how, body, done) {
  write($(".done", box), "Learning…");
  await api("POST", `notifications/${encodeURIComponent(viewer.item.id)}/${how}`, body).finally(() => write($(".done", box), ""));
  write($(".done", box), `${done} You can undo this ${how === "teach" ? "under Set-up" : "under the camera’s picture"}.`);
  form.hidden = true;
}

onClick(".wrong", box, () => attempt(box, () => correct("teach", { wrong: true }, "Noted: a false alarm.")));
onClick(".this-is", box, () => {
  form.hidden = false;
  form.elements.value.focus();
});
onSubmit(form, ({ kind, value }) => correct("teach", { [kind]: value }, `Noted: this is ${value}.`), box);
onClick(".ignore", box, async () => {
  const consequence = `No watch on ${viewer.item.camera} will see anyone or anything that stands there.`;
  if (await ask("Ignore this place?", consequence, "Ignore it")) attempt(box, () => correct("ignore", undefined, "This place is ignored."));
});

function createExample({ id, text, camera, time, picture }) {
  const entry = clone("example");
  if (picture) Object.assign($("img", entry), { src: picture, hidden: false, onerror: ({ target }) => target.remove() });
  write($("h3", entry), text);
  write($(".muted", entry), `${camera} · ${when(time)}`);
  onClick(".remove", entry, () => attempt(entry, () => api("DELETE", `examples/${id}`)));
  return entry;
}

follow(
  () => location.hash === "#setup" && "examples",
  (examples) => reconcile($("#examples"), examples, ({ id }) => id, createExample),
);
