// Watches, alerts and the chat, and the loop that keeps them up to date.

import { createCamera, updateCamera } from "./camera.js";
import { $, api, attempt, clone, counted, element, onSubmit, pill, reconcile, write } from "./common.js";

const REFRESH_MS = 2000;
const STATES = {
  reading: ["Reading", "busy"],
  watching: ["Watching", "good"],
  paused: ["Paused", "warn"],
  blind: ["Blind", "bad"],
  ended: ["Ended", "plain"],
  declined: ["Declined", "warn"],
  failed: ["Failed", "bad"],
};
const get = async (path) => (await api("GET", path)).json();

// Watches

function createWatch({ id }) {
  const card = clone("watch");
  const act = (method, body) => attempt(card, () => api(method, `watches/${id}`, body));
  $(".pause", card).onclick = () => act("PATCH", { paused: card.dataset.state !== "paused" });
  $(".stop", card).onclick = () => act("DELETE").then(() => card.focus({ preventScroll: true }));
  return card;
}

function updateWatch(card, watch) {
  const cost = `${counted(watch.llm_calls, "model call")}, ${counted(watch.prompt_tokens, "token")}`;
  const facts = [`Watch ${watch.id} on ${watch.camera}`, counted(watch.notifications, "alert"), cost];
  card.dataset.state = watch.state;
  pill($(".pill", card), ...STATES[watch.declined ? "declined" : watch.failed ? "failed" : watch.state]);
  write($(".request", card), watch.request);
  write($(".plan", card), watch.state === "reading" ? "Reading your request…" : watch.plan);
  write($(".ending", card), watch.declined ?? watch.stopped);
  write($(".facts", card), facts.join(" · "));
  write($(".pause", card), watch.state === "paused" ? "Resume" : "Pause");
  $(".pause", card).hidden = ["reading", "ended"].includes(watch.state);
  $(".stop", card).hidden = watch.state === "ended";
}

onSubmit($("#start"), async ({ request, camera }) => {
  await api("POST", "watches", { request: request.value, camera: camera.value });
  request.value = "";
});

// Alerts

function createAlert(alert) {
  const item = clone("alert");
  const time = new Date(alert.time).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });
  item.classList.toggle("notice", alert.type !== "notification");
  write($(".message", item), alert.message);
  write($(".why", item), alert.why && `Why: set to fire ${alert.why}`);
  write($(".facts", item), `${alert.camera} · ${time}`);
  $(".unchecked", item).hidden = !alert.unchecked;
  if (alert.snapshot) {
    const picture = $(".picture", item);
    picture.hidden = false;
    Object.assign($("img", picture), { src: alert.snapshot, onerror: () => picture.remove() });
    picture.onclick = () => {
      $("#viewer img").src = alert.snapshot;
      write($("#viewer .caption"), alert.message);
      $("#viewer").showModal();
    };
  }
  return item;
}

$("#viewer").onclick = (event) => event.target === $("#viewer") && $("#viewer").close();

// On a phone the feed may be out of sight. Its link then has a dot from a new alert until the feed is seen.
const feedLink = $("nav [href='#feed']");
const feedSight = new IntersectionObserver(([feed]) => feed.isIntersecting && feedLink.classList.remove("unseen"), {
  rootMargin: "0px 0px -30%",
});
let newest;

function markUnseen([{ id = null } = {}]) {
  if (newest !== undefined && id !== newest) {
    feedLink.classList.add("unseen");
    feedSight.disconnect();
    feedSight.observe($("#feed"));
  }
  newest = id;
}

// Chat

function addTurn(role, text) {
  const turn = $("#turns").appendChild(element("div", `turn ${role}`));
  turn.append(...text.split("\n").map((line) => element("p", "line", line)));
  $("#turns").scrollTop = $("#turns").scrollHeight;
  return turn;
}

onSubmit($("#say"), async ({ message }) => {
  const text = message.value;
  const [asked, waiting] = [addTurn("user", text), addTurn("assistant waiting", "Thinking…")];
  message.value = "";
  try {
    const { reply } = await (await api("POST", "chat", { message: text })).json();
    waiting.remove();
    addTurn("assistant", reply);
  } catch (failure) {
    asked.remove();
    waiting.remove();
    message.value ||= text;
    throw failure;
  }
});

for (const hint of document.querySelectorAll(".hint")) {
  hint.onclick = () => {
    Object.assign($("#say input"), { value: hint.textContent }).focus();
    $("#say").requestSubmit();
  };
}

// Keeping up

function show(cameras, watches, alerts) {
  const choice = $("#start select");
  const running = watches.filter((watch) => watch.state !== "ended");
  // An ended watch sinks, unless it is the newest: its reason is then what the user waits for.
  const sunk = (watch) => watch.state === "ended" && watch !== watches.at(-1);
  const ordered = [...watches].sort((a, b) => sunk(a) - sunk(b) || b.id - a.id);
  reconcile($("#cameras"), cameras, (camera) => camera.name, createCamera, updateCamera);
  reconcile(choice, cameras, (camera) => camera.name, ({ name }) => new Option(name, name));
  reconcile($("#watches"), ordered, (watch) => watch.id, createWatch, updateWatch);
  reconcile($("#alerts"), alerts, (alert) => alert.id, createAlert);
  markUnseen(alerts);
  choice.hidden = cameras.length < 2;
  const summary = running.length ? `${running.length} ${running.length === 1 ? "watch" : "watches"} running` : "Idle";
  pill($("#summary"), summary, running.length ? "good" : "plain");
}

let loading = false;
let stale = false;

async function refresh() {
  stale = true;
  if (loading || document.hidden) return;
  [loading, stale] = [true, false];
  try {
    show(...(await Promise.all(["cameras", "watches", "notifications"].map(get))));
    $("#offline").hidden = true;
  } catch (failure) {
    write($("#offline"), failure.message);
    pill($("#summary"), "Offline", "bad");
    $("#offline").hidden = false;
  }
  loading = false;
  if (stale) refresh();
}

let events = null;

/** A browser has few connections for each server, so a hidden tab gives up its stream. */
function follow() {
  events?.close();
  if (!document.hidden) events = Object.assign(new EventSource("/api/events"), { onmessage: refresh });
  refresh();
}

document.addEventListener("visibilitychange", follow);
document.addEventListener("stale", refresh);
setInterval(refresh, REFRESH_MS);
follow();
attempt($("#say"), async () => (await get("chat")).forEach(({ role, text }) => addTurn(role, text)));
