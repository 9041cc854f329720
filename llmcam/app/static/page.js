// The page's entry: its parts, and which of them is in view.

import "./alerts.js";
import "./camera.js";
import "./channels.js";
import "./chat.js";
import "./household.js";
import "./sources.js";
import "./teaching.js";
import "./watches.js";
import { $, $$ } from "./common.js";
import { follow, keepUp, refresh } from "./server.js";

/** The address names the view, so that Back and reload work. The style sheet shows it. */
function navigate() {
  const links = $$("nav a");
  const current = links.find((link) => link.hash === location.hash) ?? links[0];
  for (const link of links) link.ariaCurrent = link === current ? "page" : null;
  current.classList.remove("unseen");
  document.body.dataset.view = current.hash.slice(1);
  $("#setup-view").scrollTop = 0;
}

addEventListener("hashchange", () => {
  navigate();
  refresh();
});

follow("cameras", (cameras) => {
  document.body.classList.toggle("first-run", !cameras.length);
  if (!cameras.length && location.hash !== "#setup") location.replace("#setup");
  $("main").classList.add("loaded");
});

navigate();
keepUp();
