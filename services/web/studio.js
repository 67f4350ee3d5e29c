// One video: its player, curves and previews, and making GIFs from it.

import { call, newId, path } from "./api.js";
import { drawCurve, markPlayhead, markSpan, onCurve } from "./curve.js";
import { between, byId, card, element, note, reporting } from "./dom.js";

const STRANGER = `stranger-${newId()}`; // Someone with no history.
const player = document.querySelector("video");
const { start, end } = byId("cut").elements;
let video, changed, latest;

const user = () => byId("user").value;
const showSpan = () => markSpan(start.value / video.duration_s, end.value / video.duration_s);

function setSpan(from, to) {
  [start.value, end.value] = [from, to].map((place) => Math.round(place * video.duration_s * 10) / 10);
  showSpan();
}

export function startStudio(onChange) {
  changed = onChange;
  player.ontimeupdate = () => markPlayhead(player.currentTime / video.duration_s);
  player.onerror = () => (byId("unplayable").hidden = false);
  onCurve({ seek: (place) => (player.currentTime = place * video.duration_s), choose: setSpan });
  byId("cut").oninput = showSpan;
  byId("cut").onsubmit = reporting(async () => {
    const span = { video_id: video.video_id, start_s: start.valueAsNumber, end_s: end.valueAsNumber };
    await call("PUT", path`users/${user()}/gifs/${newId()}`, span);
    await changed();
  });
}

export async function openVideo(chosen) {
  video = chosen;
  byId("studio-title").textContent = video.video_id;
  byId("stage").hidden = byId("unplayable").hidden = true;
  player.pause();
  const waiting = { ready: "Loading…", failed: `This video failed: ${video.reason}` }[video.status];
  byId("studio-note").textContent = waiting ?? "Its highlights will appear when it has been processed.";
  if (video.status !== "ready") return;
  setSpan(0, Math.min(3 / video.duration_s, 1));
  try {
    const [source] = await Promise.all([call("GET", path`videos/${video.video_id}/source`), refreshStudio()]);
    if (video === chosen) player.src = source.url;
  } catch (error) {
    if (video === chosen) byId("studio-note").textContent = error.message;
  }
}

export async function refreshStudio() {
  if (video?.status !== "ready") return;
  const mine = (latest = { name: user(), video });
  const highlights = (name) => call("GET", path`users/${name}/videos/${video.video_id}/highlights?curve=true&top=4&format=webp`);
  const record = call("GET", path`users/${user()}`).catch((error) => (error.status === 404 ? { gifs: [] } : Promise.reject(error)));
  byId("previews").ariaBusy = "true";
  const [personal, generic, { gifs }] = await Promise.all([highlights(user()), highlights(STRANGER), record]).finally(
    () => (byId("previews").ariaBusy = "false"),
  );
  if (mine !== latest || mine.video !== video) return; // The user has moved on.
  drawCurve("personal", personal);
  drawCurve("generic", generic);
  byId("personal-name").textContent = personal.personalised ? mine.name : `${mine.name} (no history yet)`;
  const reason = ({ because }) => {
    const gif = gifs.find(({ gif_id }) => gif_id === because[0]);
    return gif && `like their GIF of ${gif.video_id}, ${between(gif)}`;
  };
  byId("previews").replaceChildren(...personal.highlights.map((span) => card(span, null, reason(span))));
  const rows = gifs.slice(-10).reverse().map((gif) => gifRow(mine.name, gif));
  byId("gifs").replaceChildren(...(rows.length ? rows : [note("None yet. Make one, and the previews will follow it.", "li")]));
  byId("studio-note").textContent = "";
  byId("stage").hidden = false;
}

function gifRow(name, gif) {
  const text = `${gif.video_id}, ${between(gif)}`;
  const onclick = reporting(async () => {
    await call("DELETE", path`users/${name}/gifs/${gif.gif_id}`);
    await changed();
    start.focus();
  });
  return element("li", {}, text, element("button", { ariaLabel: `Remove ${text}`, onclick }, "Remove"));
}
