// Moving pictures. The canvases in view take turns, so that many cameras cost little more than two.

import { sleep } from "./common.js";
import { api, query } from "./server.js";

const [FRAME_MS, TURN_MS, RETRY_MS] = [200, 80, 1000];
const players = new Map();
const sight = new IntersectionObserver((entries) => {
  for (const { target, isIntersecting } of entries) if (players.has(target)) players.get(target).seen = isIntersecting;
});

/** Show `camera` on `canvas` for as long as that is in the page. `card` is told whether it plays, and in what shape. */
export function play(canvas, camera, card) {
  canvas.ariaLabel = `The view from ${camera}`;
  players.set(canvas, { canvas, camera, card, due: 0, seen: false });
  sight.observe(canvas);
}

async function draw({ canvas, camera, card }) {
  const pixels = Math.max(canvas.clientWidth, canvas.clientHeight) * devicePixelRatio;
  const size = Math.min(1920, Math.max(160, Math.ceil(pixels)));
  const frame = await createImageBitmap(await (await api("GET", query("frame", { camera, size }))).blob());
  Object.assign(canvas, { width: frame.width, height: frame.height });
  canvas.getContext("2d").drawImage(frame, 0, 0);
  card.style.setProperty("--shape", (frame.width / frame.height).toFixed(2));
  frame.close();
}

function next() {
  for (const canvas of players.keys()) {
    if (!canvas.isConnected && players.delete(canvas)) sight.unobserve(canvas);
  }
  const ready = [...players.values()].filter(({ seen, due }) => seen && due <= performance.now());
  return document.hidden ? null : ready.sort((a, b) => a.due - b.due)[0];
}

async function takeTurns() {
  for (;;) {
    const [player, pause, began] = [next(), sleep(TURN_MS), performance.now()];
    if (player) {
      player.due = Infinity;
      const drawn = await draw(player).then(() => true, () => false);
      player.card.classList.toggle("playing", drawn);
      player.due = drawn ? began + FRAME_MS : performance.now() + RETRY_MS;
    }
    await pause;
  }
}

takeTurns();
takeTurns();
