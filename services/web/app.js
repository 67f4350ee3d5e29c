// Signing in, and switching between users. A link may bring `token`, `video` and any number of `user` after its #.

import { session } from "./api.js";
import { byId, reporting } from "./dom.js";
import { refreshFeeds } from "./feeds.js";
import { refreshLibrary, startLibrary } from "./library.js";
import { openVideo, refreshStudio, startStudio } from "./studio.js";

const link = new URLSearchParams(location.hash.slice(1));
history.replaceState(null, "", location.pathname); // So that the token is not bookmarked or passed on.
const refresh = () => Promise.all([refreshStudio(), refreshFeeds()]);

function addUser(name) {
  for (const select of [byId("user"), byId("other")]) {
    if (![...select.options].some((option) => option.value === name)) select.add(new Option(name, name));
  }
  sessionStorage.setItem("users", JSON.stringify([...byId("user").options].map((option) => option.value)));
}

async function signIn(token) {
  session.token = token;
  try {
    await refreshLibrary(link.get("video") ?? undefined);
  } catch (error) {
    byId("sign-in").hidden = false;
    throw error.status === 401 ? new Error("That token is not valid.") : error;
  }
  sessionStorage.setItem("token", token);
  byId("sign-in").hidden = true;
  byId("people").hidden = document.querySelector("main").hidden = false;
  await refreshFeeds();
}

const users = link.has("user") ? link.getAll("user") : JSON.parse(sessionStorage.getItem("users") ?? '["first-user", "second-user"]');
users.forEach(addUser);
byId("other").selectedIndex = Math.min(1, users.length - 1);
byId("user").onchange = reporting(refresh);
byId("other").onchange = refreshFeeds;
byId("add-user").onsubmit = reporting(async ({ target }) => {
  const name = target.elements.name.value;
  addUser(name);
  byId("user").value = name;
  target.reset();
  await refresh();
});
byId("sign-in").onsubmit = reporting(({ target }) => signIn(target.elements.token.value.trim()));
startStudio(refresh);
startLibrary(openVideo, refreshFeeds);

const token = link.get("token") ?? session.token;
if (token) reporting(() => signIn(token))();
else byId("sign-in").hidden = false;
