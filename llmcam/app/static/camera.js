// The cameras' cards.

import { $, clone, pill, reconcile, write } from "./common.js";
import { play } from "./frames.js";
import { follow } from "./server.js";
import { editor, showZones } from "./zones.js";

function create({ name }) {
  const card = clone("camera");
  write($(".name", card), name);
  editor(card, name);
  play($("canvas", card), name, card);
  return card;
}

function update(card, camera) {
  const counts = Object.entries(camera.counts).map(([label, n]) => `${label} × ${n}`);
  const [state, tone] = camera.trouble ? ["Blind", "bad"] : camera.live ? ["Live", "good"] : ["Playback", "plain"];
  pill($(".pill", card), state, tone);
  write($(".counts", card), counts.join(", "));
  write($(".veil", card), camera.trouble ? `Cannot see: ${camera.trouble}` : "Waiting for a picture…");
  card.classList.toggle("blind", Boolean(camera.trouble));
  showZones(card, camera);
}

follow("cameras", (cameras) => reconcile($("#camera-list"), cameras, ({ name }) => name, create, update));
