// Set-up: adding, renaming, turning and removing cameras.

import { $, ask, byKind, clone, onClick, reconcile, write } from "./common.js";
import { play } from "./frames.js";
import { api, attempt, follow, inlineForm, onSubmit, query, refresh } from "./server.js";

const form = byKind($("#add-camera"));

onSubmit(form, async ({ name, address, webcam }) => {
  await api("POST", "cameras", { name, source: address ?? webcam ?? "demo" });
  form.reset();
  await refresh();
  $("#sources").lastChild?.scrollIntoView({ block: "nearest" });
});

function create({ name, added }) {
  const entry = clone("source");
  const path = query("cameras", { camera: name });
  write($("h3", entry), name);
  play($("canvas", entry), name, entry);
  $(".buttons", entry).hidden = !added;
  inlineForm($("form", entry), $(".rename", entry), $(".buttons", entry), () => name, (fields) => api("PATCH", path, fields));
  onClick(".rotate", entry, () => attempt(entry, () => api("PATCH", path, { rotate: (entry.item.rotate + 90) % 360 })));
  onClick(".remove", entry, async () => {
    const sure = await ask(`Remove ${name}?`, "Its watches stop, and its zones are deleted. Its alerts stay.", "Remove it");
    if (sure) attempt(entry, () => api("DELETE", path));
  });
  return entry;
}

function update(entry, { trouble, added }) {
  const origin = !added && "From the settings or the command line.";
  write($(".standing", entry), [trouble && `Cannot see: ${trouble}`, origin].filter(Boolean).join(" · "));
}

follow("cameras", (cameras) => reconcile($("#sources"), cameras, ({ name }) => name, create, update));
