// The list of videos, uploads, and their progress.

import { call, newId, path } from "./api.js";
import { byId, element, note, reporting } from "./dom.js";

const POLL_MS = 500;
const sending = new Map(); // Each file on its way, with the share that has been sent.
let videos = [];
let timer, chosen, listeners;

export function startLibrary(onChoose, onReady) {
  listeners = { onChoose, onReady };
  const drop = byId("drop");
  byId("file").onchange = reporting(async ({ target }) => {
    const files = [...target.files];
    target.value = "";
    await Promise.all(files.map(upload));
  });
  document.ondragover = (event) => {
    event.preventDefault();
    drop.classList.add("over");
  };
  document.ondragleave = () => drop.classList.remove("over");
  document.ondrop = reporting(async (event) => {
    event.preventDefault();
    drop.classList.remove("over");
    await Promise.all([...event.dataTransfer.files].map(upload));
  });
}

export async function refreshLibrary(wanted) {
  const before = new Set(videos.filter(isReady).map((video) => video.video_id));
  ({ videos } = await call("GET", path`videos`));
  const pick = videos.find((video) => video.video_id === (wanted ?? chosen)) ?? videos.find(isReady);
  if (pick && (pick.video_id !== chosen || !before.has(chosen))) choose(pick);
  if (videos.some((video) => isReady(video) && !before.has(video.video_id))) listeners.onReady();
  draw();
  if (videos.some((video) => ["queued", "processing"].includes(video.status))) pollSoon();
}

function pollSoon() {
  clearTimeout(timer);
  timer = setTimeout(() => refreshLibrary().catch(pollSoon), POLL_MS);
}

const isReady = (video) => video.status === "ready";

function choose(video) {
  chosen = video.video_id;
  listeners.onChoose(video);
}

async function upload(file) {
  // An upload replaces any video with its id, so this one gets an id of its own.
  const id = `${file.name.replace(/\.\w+$/, "").replace(/[\x00-\x1f\x7f/]/g, " ").slice(0, 200).toWellFormed()}-${newId().slice(-5)}`;
  const url = path`videos/${id}?recommendable=${byId("recommendable").checked}`;
  try {
    await call("PUT", url, file, (share) => {
      sending.set(id, share);
      draw();
    });
  } catch (error) {
    throw new Error(`${file.name}: ${error.message}`);
  } finally {
    sending.delete(id);
    draw();
  }
  await refreshLibrary(id);
}

// Rows are changed in place, so that a poll takes neither the focus nor a click.
function draw() {
  const list = byId("videos");
  const uploads = [...sending].map(([video_id, progress]) => ({ video_id, progress, status: "uploading" }));
  const rows = [...uploads, ...videos].map(row);
  for (const old of [...list.children]) if (!rows.includes(old)) old.remove();
  rows.forEach((made, place) => list.children[place] === made || list.insertBefore(made, list.children[place] ?? null));
  if (!rows.length) list.append(note("No videos yet.", "li"));
}

function row(video) {
  const { video_id, status, progress } = video;
  const button =
    [...byId("videos").querySelectorAll("button")].find(({ value }) => value === video_id) ??
    element("li", {}, element("button", { value: video_id }, video_id, note("", "span"), element("progress", {}))).firstChild;
  const [label, bar] = button.children;
  const detail = { ready: [`${Math.round(video.duration_s)} s`, video.warning].filter(Boolean).join(": "), failed: `failed: ${video.reason}` }[status];
  label.textContent = detail ?? status;
  Object.assign(bar, { hidden: Boolean(detail), ariaLabel: status });
  if (progress) bar.value = progress;
  else bar.removeAttribute("value");
  Object.assign(button, { disabled: status === "uploading", ariaCurrent: String(video_id === chosen) });
  button.onclick = () => {
    choose(video);
    draw();
  };
  return button.parentElement;
}
