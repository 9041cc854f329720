// A camera's card: its moving picture, its zones, and the editor that draws one.

import { $, api, attempt, clone, element, onSubmit, pill, reconcile, sleep, write } from "./common.js";

const FRAME_MS = 200;
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const clamp = (value) => Math.round(Math.min(1, Math.max(0, value)) * 1000) / 1000;

function place(node, [x, y]) {
  Object.assign(node.style, { left: `${x * 100}%`, top: `${y * 100}%` });
  return node;
}

/** Fetch one frame after another, while the card can be seen. */
async function play(card, camera) {
  const canvas = $("canvas", card);
  do {
    const pause = sleep(FRAME_MS);
    const { top, bottom } = card.getBoundingClientRect();
    if (!document.hidden && bottom >= 0 && top < innerHeight) {
      try {
        const response = await api("GET", `frame?${new URLSearchParams({ camera })}`);
        const frame = await createImageBitmap(await response.blob());
        Object.assign(canvas, { width: frame.width, height: frame.height });
        canvas.getContext("2d").drawImage(frame, 0, 0);
        card.style.setProperty("--shape", frame.width / frame.height);
        card.classList.add("playing");
        frame.close();
      } catch {
        card.classList.remove("playing");
        await sleep(1000);
      }
    }
    await pause;
  } while (card.isConnected);
}

function editor(card, camera) {
  const [pad, form, draw] = [".pad", ".naming", ".draw"].map((selector) => $(selector, card));
  let points = [];
  let cursor = [0.5, 0.5];
  let press = null;

  function show(next) {
    points = next;
    $(".draft", card).setAttribute("points", points.join(" "));
    $(".corners", card).replaceChildren(...points.map((point) => place(element("i", "corner"), point)));
    place($(".cursor", card), cursor);
  }
  function open(editing) {
    pad.hidden = form.hidden = !editing;
    draw.hidden = editing;
    write($(".error", form), "");
    show([]);
    (editing ? pad : draw).focus();
  }
  function at(event) {
    const box = pad.getBoundingClientRect();
    return [clamp((event.clientX - box.left) / box.width), clamp((event.clientY - box.top) / box.height)];
  }

  draw.onclick = () => open(true);
  form.onreset = () => open(false);
  card.onkeydown = (event) => {
    if (event.key === "Escape" && !form.hidden) form.reset();
  };
  pad.onpointerdown = (event) => {
    press = { from: at(event), dragged: false };
    pad.setPointerCapture(event.pointerId);
  };
  pad.onpointermove = (event) => {
    if (!press) return;
    const [[x1, y1], [x2, y2]] = [press.from, at(event)];
    press.dragged ||= Math.hypot(x2 - x1, y2 - y1) > 0.03;
    if (press.dragged) show([[x1, y1], [x2, y1], [x2, y2], [x1, y2]]);
  };
  pad.onpointerup = () => {
    if (press?.dragged) form.elements.zone.focus();
    else if (press) show([...points, press.from]);
    press = null;
  };
  pad.onpointercancel = () => (press = null);
  pad.onkeydown = (event) => {
    const step = event.shiftKey ? 0.01 : 0.05;
    if (event.key in ARROWS) cursor = cursor.map((value, axis) => clamp(value + ARROWS[event.key][axis] * step));
    else if (event.key === " ") points.push(cursor);
    else if (event.key === "Backspace") points.pop();
    else if (event.key === "Enter") form.elements.zone.focus();
    else return;
    event.preventDefault();
    show(points);
  };
  onSubmit(form, async ({ zone }) => {
    if (points.length < 2) throw new Error("Mark the zone on the picture first.");
    await api("PUT", "zones", { camera, name: zone.value, points });
    form.reset();
  });
}

function showZones(card, camera) {
  const zones = Object.entries(camera.zones);
  const key = JSON.stringify;
  reconcile($(".areas", card), zones, key, ([, points]) => {
    const shape = document.createElementNS("http://www.w3.org/2000/svg", "polygon");
    shape.setAttribute("points", points.join(" "));
    return shape;
  });
  reconcile($(".labels", card), zones, key, ([name, points]) => {
    const corner = points.reduce((a, b) => (a[0] + a[1] <= b[0] + b[1] ? a : b));
    return place(element("span", "label", name), corner);
  });
  reconcile($(".zones", card), zones, key, ([name]) => {
    const chip = clone("zone");
    write($("span", chip), name);
    $("button", chip).ariaLabel = `Remove the zone ${name}`;
    $("button", chip).onclick = () =>
      attempt(card, async () => {
        await api("DELETE", `zones?${new URLSearchParams({ camera: camera.name, name })}`);
        $(".draw", card).focus();
      });
    return chip;
  });
}

export function createCamera({ name }) {
  const card = clone("camera");
  write($(".name", card), name);
  $("canvas", card).ariaLabel = `The view from ${name}`;
  editor(card, name);
  play(card, name);
  return card;
}

export function updateCamera(card, camera) {
  const counts = Object.entries(camera.counts).map(([label, n]) => `${label} × ${n}`);
  const [state, tone] = camera.trouble ? ["Blind", "bad"] : camera.live ? ["Live", "good"] : ["Playback", "plain"];
  pill($(".pill", card), state, tone);
  write($(".counts", card), counts.join(", "));
  write($(".veil", card), camera.trouble ? `Cannot see: ${camera.trouble}` : "Waiting for a picture…");
  card.classList.toggle("blind", Boolean(camera.trouble));
  showZones(card, camera);
}
