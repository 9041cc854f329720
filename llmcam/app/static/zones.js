// A camera's zones, and the editor that draws one.

import { $, clone, element, reconcile, write } from "./common.js";
import { api, attempt, onSubmit, query } from "./server.js";

const THIN = 0.04;
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const clamp = (value) => Math.round(Math.min(1, Math.max(0, value)) * 1000) / 1000;

function place(node, [x, y]) {
  Object.assign(node.style, { left: `${x * 100}%`, top: `${y * 100}%` });
  return node;
}

/** The box between two points, or the line if that box would be too thin for anything to stand in. */
function dragged([x1, y1], [x2, y2]) {
  const thin = Math.min(Math.abs(x2 - x1), Math.abs(y2 - y1)) < THIN;
  return thin ? [[x1, y1], [x2, y2]] : [[x1, y1], [x2, y1], [x2, y2], [x1, y2]];
}

export function editor(card, camera) {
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
    card.classList.toggle("drawing", editing);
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
    if (press.dragged) show(dragged(press.from, [x2, y2]));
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
    await api("PUT", "zones", { camera, name: zone, points });
    form.reset();
  });
}

export function showZones(card, camera) {
  const zones = Object.entries(camera.zones).map(([name, points]) => [name, points, camera.ignored.includes(name)]);
  const key = JSON.stringify;
  reconcile($(".areas", card), zones, key, ([, points, ignored]) => {
    const shape = document.createElementNS("http://www.w3.org/2000/svg", "polygon");
    shape.setAttribute("points", points.join(" "));
    shape.classList.toggle("ignored", ignored);
    return shape;
  });
  reconcile($(".labels", card), zones, key, ([name, points, ignored]) => {
    const [x, y] = points.reduce((a, b) => (a[0] + a[1] <= b[0] + b[1] ? a : b));
    const label = place(element("span", ignored ? "label ignored" : "label", name), [x, y]);
    label.style.translate = `${-x * 100}% ${-y * 100}%`; // The nearer an edge, the more it leans away from it
    return label;
  });
  reconcile($(".zones", card), zones, key, ([name, , ignored]) => {
    const chip = clone("zone");
    chip.classList.toggle("ignored", ignored);
    write($("span", chip), name);
    $("button", chip).ariaLabel = `Remove the zone ${name}`;
    $("button", chip).onclick = () =>
      attempt(card, async () => {
        await api("DELETE", query("zones", { camera: camera.name, name }));
        $(".draw", card).focus();
      });
    return chip;
  });
}
