// The form that starts a watch, and the watches' cards.

import { $, ask, clone, counted, offer, onClick, pill, reconcile, when, write } from "./common.js";
import { api, attempt, follow, inlineForm, onSubmit } from "./server.js";

const STATES = {
  reading: ["Reading", "busy"],
  watching: ["Watching", "good"],
  paused: ["Paused", "warn"],
  blind: ["Blind", "bad"],
  ended: ["Ended", "plain"],
  declined: ["Declined", "warn"],
  failed: ["Failed", "bad"],
};

// With several cameras there is no default one: the sentence may name another, and no code reads the sentence.
const [form, choice] = [$("#start"), $("#start select")];

follow("cameras", (cameras) => {
  offer(choice, [["", "Which camera?"], ...cameras.map(({ name }) => [name, name])]);
  choice.hidden = cameras.length < 2;
});

onSubmit(form, async ({ request, camera }) => {
  if (request.trim() && !camera && !choice.hidden) {
    choice.focus();
    throw new Error("Which camera is this for? Choose one, then Watch.");
  }
  await api("POST", "watches", { request, camera });
  form.reset();
  location.hash = "#watches";
  $("#watch-list").scrollTop = 0;
});

function create({ id }) {
  const card = clone("watch");
  const path = `watches/${id}`;
  const act = (...request) => attempt(card, () => api(...request));
  const save = (fields) => api("PATCH", path, fields);
  inlineForm($("form", card), $(".change", card), $(".buttons", card), () => card.item.request, save);
  onClick(".pause", card, () => act("PATCH", path, { paused: card.item.state !== "paused" }));
  onClick(".again", card, () => act("POST", "watches", { request: card.item.request, camera: card.item.camera }));
  onClick(".stop", card, async () => {
    if (!(await ask("Stop this watch?", card.item.request, "Stop it"))) return;
    await act("DELETE", path);
    card.focus({ preventScroll: true });
  });
  return card;
}

function update(card, watch) {
  const { state, actions, left_out: leftOut } = watch;
  const facts = [`Watch ${watch.id} on ${watch.camera}`, counted(watch.notifications, "alert")];
  card.dataset.state = state;
  pill($(".pill", card), ...STATES[watch.declined ? "declined" : watch.failed ? "failed" : state]);
  write($(".request", card), watch.request);
  write($(".plan", card), state === "reading" ? "Reading your request…" : watch.checks);
  write($(".actions", card), actions.length && `Each alert also runs: ${actions.join(", ")}`);
  write($(".left-out", card), leftOut.length && `Not checked or done: ${leftOut.join("; ")}`);
  write($(".ending", card), watch.declined ?? watch.stopped ?? (watch.resumes_at && `Goes on at ${when(watch.resumes_at)}.`));
  write($(".facts", card), [...facts, counted(watch.llm_calls, "model call")].join(" · "));
  write($(".pause", card), state === "paused" ? "Resume" : "Pause");
  $(".pause", card).hidden = $(".change", card).hidden = ["reading", "ended"].includes(state);
  $(".stop", card).hidden = state === "ended";
  $(".again", card).hidden = state !== "ended" || !watch.plan;
}

follow("watches", (watches) => {
  // An ended watch sinks, unless it is the newest: its reason is then what the user waits for.
  const sunk = (watch) => watch.state === "ended" && watch !== watches.at(-1);
  const ordered = [...watches].sort((a, b) => sunk(a) - sunk(b) || b.id - a.id);
  reconcile($("#watch-list"), ordered, ({ id }) => id, create, update);
});
