// The alerts, a page at a time, and finding old ones.

import { $, clone, counted, offer, onClick, reconcile, when, write } from "./common.js";
import { api, follow, onSubmit, query, refresh } from "./server.js";
import { thumbnail, updateViewer, view, viewer } from "./viewer.js";

const PAGE = 20;
const [form, list] = [$("#filters"), $("#alert-list")];
let filters = {};
let pages = []; // For each older page that was opened, the id of the alert before it

function create(alert) {
  const entry = clone("alert");
  entry.classList.toggle("notice", alert.type !== "notification");
  write($(".message", entry), alert.message);
  write($(".why", entry), alert.why && `Why: set to fire ${alert.why}`);
  $(".unchecked", entry).hidden = !alert.unchecked;
  $(".correct", entry).hidden = !alert.snapshot || alert.things.length !== 1;
  if (alert.snapshot) {
    const picture = Object.assign($(".picture", entry), { hidden: false });
    Object.assign($("img", picture), { src: alert.snapshot, onerror: () => (picture.hidden = true) });
  }
  for (const button of [".picture", ".correct", ".play"]) onClick(button, entry, () => view(entry.item, button === ".play"));
  return entry;
}

function update(entry, alert) {
  write($(".facts", entry), `${alert.camera} · ${when(alert.time)}`);
  $(".play", entry).hidden = !alert.video;
  if (viewer.open && viewer.item.id === alert.id) updateViewer(alert);
}

// One more than a page is asked for, to learn whether there are older ones.
follow(
  () => query("notifications", { ...filters, before: pages.at(-1), limit: PAGE + 1 }),
  (alerts) => {
    const filtered = Object.values(filters).some(Boolean);
    reconcile(list, alerts.slice(0, PAGE), ({ id }) => id, create, update);
    [$("#newer").hidden, $("#older").hidden] = [!pages.length, alerts.length <= PAGE];
    write($("#worded"), filters.words && alerts.length && `Alerts that say “${filters.words}”:`);
    write($("#past .empty strong"), filtered ? "No alert fits" : "All quiet");
    write($("#past .empty span"), filtered ? "Try other words, or clear the search." : "Alerts appear here, each with its picture.");
  },
);

async function turnTo(wanted) {
  pages = wanted;
  await refresh();
  $("#past").scrollTop = 0;
}

onClick("#older", document, () => turnTo([...pages, list.lastChild.item.id]));
onClick("#newer", document, () => turnTo(pages.slice(0, -1)));

// Finding

/** The first moment of a local day, or of one after it. */
function midnight(day, later) {
  const date = new Date(`${day}T00:00`);
  date.setDate(date.getDate() + later);
  return date.toISOString();
}

function showMatches(matches, words) {
  $("#matches").replaceChildren(...matches.map((match) => thumbnail({ ...match, message: `${match.camera} · ${when(match.time)}` })));
  write($("#found"), words);
}

/** Words are looked for in the alerts' messages at once, and then in the cameras' pictures, which takes a model. */
async function find({ day, ...fields }) {
  const asked = (filters = { ...fields, words: fields.words?.trim(), since: day && midnight(day, 0), until: day && midnight(day, 1) });
  showMatches([], asked.words && "Looking through the pictures…");
  await turnTo([]);
  if (!asked.words) return;
  const { words: description, camera, since, until } = asked;
  const [matches, words] = await api("GET", query("search", { description, camera, since, until }), undefined, 900)
    .then((response) => response.json())
    .then(({ matches, unsearched }) => {
      const rest = unsearched ? ` Search again to go through ${counted(unsearched, "older one")}.` : "";
      const some = matches.length ? counted(matches.length, "picture looks", "pictures look") : "No picture looks";
      return [matches, `${some} like that.${rest}`];
    })
    .catch((failure) => [[], failure.message]);
  if (filters === asked) showMatches(matches, words);
}

onSubmit(form, async (fields) => void find(fields));
form.addEventListener("change", ({ target }) => target.name !== "words" && find(Object.fromEntries(new FormData(form))));
form.addEventListener("reset", () => find({}));
onClick("#find", document, ({ target }) => {
  form.hidden = !form.hidden;
  target.ariaExpanded = String(!form.hidden);
  if (form.hidden) form.reset();
});

follow("cameras", (cameras) => offer(form.elements.camera, [["", "All cameras"], ...cameras.map(({ name }) => [name, name])]));
follow("watches", (watches) => {
  offer(form.elements.watch, [["", "All watches"], ...watches.map(({ id, request }) => [id, `${id}: ${request.slice(0, 60)}`])]);
});

// On a phone the alerts may be out of sight. Their link then has a dot from a new alert until it is followed.
let newest;
follow("notifications?limit=1", ([{ id = null } = {}]) => {
  if (newest !== undefined && id && id !== newest && location.hash !== "#alerts") $("nav [href='#alerts']").classList.add("unseen");
  newest = id;
});
