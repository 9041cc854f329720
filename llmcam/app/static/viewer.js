// A picture at full size, with its zoom and its clip.

import { $, element, onClick, write } from "./common.js";

export const viewer = $("#viewer");
const [screen, image, video] = [".screen", "img", "video"].map((selector) => $(selector, viewer));

/** Enlarge the picture around a point of it, or show it whole again. */
function zoom(zoomed, x = 0.5, y = 0.5) {
  screen.classList.toggle("zoomed", zoomed);
  $(".zoom", viewer).ariaPressed = String(zoomed);
  screen.scrollTo(x * screen.scrollWidth - screen.clientWidth / 2, y * screen.scrollHeight - screen.clientHeight / 2);
}

function playClip(playing) {
  [image.hidden, $(".zoom", viewer).hidden, video.hidden] = [playing, playing, !playing];
  write($(".play", viewer), playing ? "Picture" : "Play clip");
  zoom(false);
  if (playing) Object.assign(video, { src: viewer.item.video, autoplay: true });
  else video.pause();
}

/** Show what is now known of the item in view. An alert's clip comes a few seconds after it. */
export function updateViewer(item) {
  viewer.item = item;
  $(".play", viewer).hidden = !item.video;
}

/** Open an alert, or anything else with a `snapshot` and a `message`. */
export function view(item, playing = false) {
  updateViewer(item);
  Object.assign(image, { src: item.snapshot, alt: item.message });
  write($(".caption", viewer), item.message);
  viewer.dispatchEvent(new Event("item"));
  viewer.showModal();
  playClip(playing);
}

/** A small picture that opens in the viewer, and goes away if its file has been deleted. */
export function thumbnail(item) {
  const [entry, button] = [element("li", ""), element("button", "picture")];
  button.append(Object.assign(new Image(), { loading: "lazy", src: item.snapshot, alt: item.message, onerror: () => entry.remove() }));
  button.addEventListener("click", () => view(item));
  entry.append(button);
  return entry;
}

onClick(".play", viewer, () => playClip(video.hidden));
onClick(".zoom", viewer, () => zoom(!screen.matches(".zoomed")));
image.addEventListener("click", ({ offsetX, offsetY }) => {
  zoom(!screen.matches(".zoomed"), offsetX / image.clientWidth, offsetY / image.clientHeight);
});
video.addEventListener("error", () => write($(".caption", viewer), "This browser cannot play the clip, or it was deleted."));
viewer.addEventListener("close", () => video.pause());
viewer.addEventListener("click", ({ target }) => target === viewer && viewer.close());
