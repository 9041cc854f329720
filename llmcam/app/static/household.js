// The top of the page: what is running, home and away, mute, and tools that ask for approval.

import { $, $$, clone, onClick, pill, reconcile, when, write } from "./common.js";
import { api, attempt, follow } from "./server.js";

const top = $("#top");

for (const button of $$("#presence button")) {
  button.addEventListener("click", () => attempt(top, () => api("PUT", "states/presence", { value: button.value })));
  follow("states", ({ presence }) => (button.ariaPressed = String(presence === button.value)));
}

for (const button of $$("#mutes button")) {
  button.addEventListener("click", () => {
    $("#mutes").hidePopover();
    attempt(top, () => api("PATCH", "watches", { paused: true, seconds: Number(button.value) }));
  });
}

// Unmute leaves alone a watch that was paused with no end.
let muted = [];
onClick("#unmute", top, () =>
  attempt(top, () => Promise.all(muted.map(({ id }) => api("PATCH", `watches/${id}`, { paused: false })))),
);

follow("watches", (watches) => {
  const count = (state) => watches.filter((watch) => watch.state === state).length;
  const counts = { watching: count("watching"), starting: count("reading"), blind: count("blind"), paused: count("paused") };
  const active = counts.watching + counts.blind;
  const words = Object.entries(counts).flatMap(([state, n]) => (n ? `${n} ${state}` : []));
  muted = active ? [] : watches.filter((watch) => watch.resumes_at);
  const tone = counts.blind ? "bad" : active ? "good" : counts.paused ? "warn" : "plain";
  const until = muted.length && `Muted until ${when(Math.min(...muted.map((watch) => Date.parse(watch.resumes_at))))}`;
  pill($("#summary"), until || words.join(", ") || "Not watching", tone);
  [$("#mute").hidden, $("#unmute").hidden] = [!active, !muted.length];
});

function createApproval({ id, tool, arguments: given }) {
  const card = clone("approval");
  const answer = (approved) => () => attempt(card, () => api("PUT", `approvals/${id}`, { approved }));
  write($("strong", card), `Allow ${tool}?`);
  write($(".arguments", card), Object.entries(given).map((pair) => pair.join(": ")).join("\n"));
  onClick(".yes", card, answer(true));
  onClick(".no", card, answer(false));
  return card;
}

follow("approvals", (approvals) => reconcile($("#approvals"), approvals, ({ id }) => id, createApproval));
