// The score curves under the player, and dragging out a span on them.

import { byId } from "./dom.js";

const WIDTH = 1000;
const DRAG_PIXELS = 4;

export function drawCurve(id, { curve, duration_s }) {
  const x = (step) => Math.min((step * curve.step_s) / duration_s, 1) * WIDTH;
  const steps = curve.scores.map((score, step) => `${x(step)},${97 - 94 * score} ${x(step + 1)},${97 - 94 * score}`);
  byId(id).setAttribute("d", `M${steps.join(" ")}`);
}

// Places are shares of the video's length.
export function markSpan(from, to) {
  byId("span").setAttribute("x", from * WIDTH || 0);
  byId("span").setAttribute("width", Math.max(to - from, 0) * WIDTH || 0);
}

export function markPlayhead(place) {
  for (const end of ["x1", "x2"]) byId("playhead").setAttribute(end, place * WIDTH || 0);
}

export function onCurve({ seek, choose }) {
  const svg = byId("curve");
  const place = (event) => {
    const box = svg.getBoundingClientRect();
    return Math.min(Math.max((event.clientX - box.left) / box.width, 0), 1);
  };
  let first;
  svg.onpointerdown = (event) => {
    svg.setPointerCapture(event.pointerId);
    first = event;
    seek(place(event));
  };
  svg.onpointermove = (event) => {
    if (svg.hasPointerCapture(event.pointerId) && Math.abs(event.clientX - first.clientX) > DRAG_PIXELS) {
      choose(Math.min(place(first), place(event)), Math.max(place(first), place(event)));
      seek(place(event));
    }
  };
}
