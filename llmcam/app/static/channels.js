// Where alerts go: the channels under Set-up, and the line above the alerts that says whether they work.

import { $, ask, byKind, clone, counted, onClick, pill, reconcile, when, write } from "./common.js";
import { api, attempt, follow, onSubmit, query } from "./server.js";

const [form, dialog] = [byKind($("#add-channel")), $("#subscribe")];
const test = (name) => api("POST", "channels/test", { name });

function subscribe(name, { link, qr }) {
  const canvas = Object.assign($("canvas", dialog), { width: qr.length, height: qr.length });
  qr.forEach((row, y) => row.forEach((dark, x) => dark && canvas.getContext("2d").fillRect(x, y, 1, 1)));
  write($(".topic", dialog), link.split("/").at(-1));
  for (const line of [".done", ".error"]) write($(line, dialog), "");
  $("a", dialog).href = link;
  $(".test", dialog).onclick = () => {
    write($(".done", dialog), "");
    attempt(dialog, () => test(name).then(() => write($(".done", dialog), "Sent. It should be on your phone now.")));
  };
  dialog.showModal();
}

onSubmit(form, async ({ name, url, ntfy }) => {
  const subscription = await (await api("POST", "channels", { name, url, ntfy })).json();
  form.reset();
  if (subscription.link) subscribe(name, subscription);
});

function create({ name, added }) {
  const entry = clone("channel");
  write($("h3", entry), name);
  $(".remove", entry).hidden = !added;
  onClick(".test", entry, () => attempt(entry, () => test(name)));
  onClick(".remove", entry, async () => {
    const sure = await ask(`Remove ${name}?`, "It gets no more alerts, also of those that still wait.", "Remove it");
    if (sure) attempt(entry, () => api("DELETE", query("channels", { name })));
  });
  return entry;
}

function update(entry, { service, added, worked, trouble, waiting }) {
  pill($(".pill", entry), ...(trouble ? ["Failing", "bad"] : worked ? ["Works", "good"] : ["Not tested", "plain"]));
  const facts = [service, worked && `last delivered ${when(worked)}`, waiting && `${counted(waiting, "message")} waiting`];
  write($(".standing", entry), [...facts, !added && "from the settings or the command line", trouble].filter(Boolean).join(" · "));
}

follow("channels", (channels) => {
  const names = (some) => new Intl.ListFormat("en").format(some.map(({ name }) => name));
  const failing = channels.filter(({ trouble }) => trouble);
  const where = channels.length ? `Also sent to ${names(channels)}` : "Shown only here. Add your phone";
  reconcile($("#channels"), channels, ({ name }) => name, create, update);
  pill($("#delivery"), failing.length ? `Not arriving at ${names(failing)}` : where, failing.length ? "bad" : "plain");
  $("nav [href='#setup']").classList.toggle("failing", failing.length > 0);
});
