// Two users' feeds, side by side.

import { call, path } from "./api.js";
import { byId, card, element, note } from "./dom.js";

const latest = new Map();

export function refreshFeeds() {
  byId("own-feed-title").textContent = `Feed of ${byId("user").value}`;
  return Promise.all([load(byId("own-feed"), byId("user").value), load(byId("other-feed"), byId("other").value)]);
}

async function load(place, user, cursor = "") {
  const mine = {};
  latest.set(place, mine);
  place.ariaBusy = "true";
  if (!place.childElementCount) place.append(note("Loading…"));
  let shown = [];
  try {
    const page = await call("GET", path`users/${user}/feed?top=6&format=webp&cursor=${cursor}`);
    shown = page.videos.map((span) => card(span, span.video));
    if (page.next) shown.push(element("button", { onclick: () => load(place, user, page.next) }, "More"));
  } catch (error) {
    shown = [note(`The feed could not be loaded: ${error.message}`)];
  }
  if (latest.get(place) !== mine) return;
  const hadFocus = place.contains(document.activeElement);
  place.replaceChildren(...(cursor ? place.querySelectorAll("figure") : []), ...shown);
  if (!place.childElementCount) place.append(note("Nothing to recommend. A feed leaves out private videos, and those that its user cut from."));
  if (hadFocus) place.querySelector("button")?.focus();
  place.ariaBusy = "false";
}
