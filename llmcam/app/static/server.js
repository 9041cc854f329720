// Talking to the server: what the user asks for, and the loop that keeps every part of the page up to date.

import { $, write } from "./common.js";

const REFRESH_MS = 2000;

/** A path with a query, without the empty values. */
export function query(path, values) {
  return `${path}?${new URLSearchParams(Object.entries(values).filter(([, value]) => value))}`;
}

/** Call the API. A failure is thrown as a sentence for the user. */
export async function api(method, path, body, seconds = method === "GET" ? 20 : 900) {
  const response = await fetch(`/api/${path}`, {
    method,
    headers: body && { "content-type": "application/json" },
    body: body && JSON.stringify(body),
    signal: AbortSignal.timeout(seconds * 1000),
  }).catch(() => {
    throw new Error("The server does not answer. Check that llmcam serve is running.");
  });
  if (response.status === 401) throw new Error("The token has changed. Open the link that llmcam serve printed.");
  if (response.ok) return response;
  const problem = await response.json().catch(() => ({}));
  throw new Error(problem.detail ?? `The server failed with status ${response.status}.`);
}

/** Run what a user asked for in `box`, once at a time. A failure shows in its own error line. */
export async function attempt(box, action) {
  if (box.ariaBusy === "true") return;
  const error = $(":scope > .error", box);
  box.ariaBusy = "true";
  write(error, "");
  try {
    await action();
  } catch (failure) {
    write(error, failure.message);
    error.scrollIntoView({ block: "nearest" });
  }
  box.ariaBusy = "false"; // Before the page changes, or a click on a button that has just appeared would be lost
  await refresh();
}

export function onSubmit(form, action, box = form) {
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    attempt(box, () => action(Object.fromEntries(new FormData(form))));
  });
}

/** A form that `button` opens in place of `buttons`, with its one field filled by `value()`. */
export function inlineForm(form, button, buttons, value, save) {
  const field = form.elements[0];
  function open(editing) {
    [form.hidden, buttons.hidden] = [!editing, editing];
    write($(".error", form), "");
    (editing ? Object.assign(field, { value: value() }) : button).focus();
    if (editing) form.scrollIntoView({ block: "nearest" });
  }
  button.addEventListener("click", () => open(true));
  form.addEventListener("reset", () => open(false));
  form.addEventListener("keydown", (event) => {
    if (event.key === "Escape") form.reset();
    if (event.key === "Enter" && event.target === field) {
      event.preventDefault();
      form.requestSubmit();
    }
  });
  onSubmit(form, (fields) => save(fields).then(() => form.reset()));
}

const followers = [];

/** Call `show` with what the server says at `path`, now and after each change. A function may give a path, or none. */
export function follow(path, show) {
  followers.push({ path: typeof path === "string" ? () => path : path, show });
}

async function load() {
  const paths = new Set(followers.map(({ path }) => path()).filter(Boolean));
  const outcomes = await Promise.allSettled(
    [...paths].map(async (asked) => {
      const answer = await (await api("GET", asked)).json();
      for (const { path, show } of followers) if (path() === asked) show(answer);
    }),
  );
  write($("#offline"), outcomes.find(({ reason }) => reason)?.reason.message);
}

let latest = Promise.resolve();
let queued = false;

/** Load everything again. Loads never overlap, and all who ask during one share the next. */
export function refresh() {
  if (!queued && !document.hidden) {
    queued = true;
    latest = latest.then(() => {
      queued = false;
      return load();
    });
  }
  return latest;
}

let events = null;

/** A browser has few connections for each server, so a hidden tab gives up its stream. */
function listen() {
  events?.close();
  if (!document.hidden) events = Object.assign(new EventSource("/api/events"), { onmessage: refresh });
  refresh();
}

export function keepUp() {
  document.addEventListener("visibilitychange", listen);
  setInterval(refresh, REFRESH_MS);
  listen();
}
