// Every page works without this file. It adds the theme switch, live updates and filtering as you type.
"use strict";

const POLL_MS = 2000;
const SLOWEST_POLL_MS = 10000;
const SLOW_MS = 400;
const TYPING_MS = 250;
const root = document.documentElement;
let loadingTimer;
let typingTimer;
let latestRequest = 0;
let typedIn = null; // the search box whose text the newest entry of the history is for
let shownAddress = location.pathname + location.search;

// Set before the first paint, so that the page does not flash in the other theme.
if (localStorage.theme) root.dataset.theme = localStorage.theme;

function say(message) {
  clearTimeout(loadingTimer);
  document.getElementById("status").textContent = message;
}

function sayIfSlow() {
  clearTimeout(loadingTimer);
  loadingTimer = setTimeout(() => say("Loading. The first use of a large run or database takes a moment."), SLOW_MS);
}

function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  localStorage.theme = root.dataset.theme = (root.dataset.theme ?? system) === "dark" ? "light" : "dark";
}

// Replaces the page's [data-part] elements with those at `url`, keeping the focus and ticked boxes.
async function refresh(url) {
  const request = ++latestRequest;
  let text;
  try {
    text = await (await fetch(url)).text();
  } catch {
    if (request === latestRequest) say("The viewer is not answering. Start it again with “vakra view”.");
    return;
  }
  if (request !== latestRequest) return;
  const page = new DOMParser().parseFromString(text, "text/html");
  // What is on the screen stays, so that a passing failure does not end the live updates.
  const problem = page.getElementById("problem");
  say(problem?.textContent ?? "");
  if (problem) return;
  for (const part of document.querySelectorAll("[data-part]")) {
    if (!part.isConnected) continue; // it went with a part around it
    const fresh = page.getElementById(part.id);
    if (!fresh) return location.assign(url);
    if (fresh.dataset.part !== part.dataset.part || !fresh.dataset.part) replace(part, fresh);
  }
}

function replace(part, fresh) {
  const identity = (element) => element.id || element.getAttribute("href") || `${element.name}=${element.value}`;
  const focused = part.contains(document.activeElement) ? identity(document.activeElement) : null;
  const ticked = new Set([...part.querySelectorAll("input:checked")].map(identity));
  part.replaceWith(fresh);
  for (const box of fresh.querySelectorAll("input[type=checkbox]")) box.checked = ticked.has(identity(box));
  [...fresh.querySelectorAll("a, input, select, button")].find((element) => identity(element) === focused)?.focus({ preventScroll: true });
}

// A run that is costly to read is asked for less often, so that watching it does not slow it down.
async function poll() {
  const started = performance.now();
  if (!document.hidden && document.querySelector("[data-live]")) await refresh(location.href);
  setTimeout(poll, Math.min(Math.max(POLL_MS, 5 * (performance.now() - started)), SLOWEST_POLL_MS));
}

// A filter that is still on its way must not rewrite the address of a page that is being left.
function leave() {
  clearTimeout(typingTimer);
  latestRequest++;
  sayIfSlow();
}

function revealChosenTool() {
  const tool = document.querySelector("#tools [aria-current]");
  if (tool) tool.parentElement.scrollTop = tool.offsetTop - tool.parentElement.clientHeight / 3;
}

// Each choice is a step that Back undoes, and so is each text typed, however many keys it took.
function filter(control) {
  const url = new URL(control.form.action);
  url.search = new URLSearchParams([...new FormData(control.form)].filter(([, value]) => value));
  const isSameStep = control === typedIn || url.search === location.search;
  history[isSameStep ? "replaceState" : "pushState"](null, "", url);
  typedIn = control.type === "search" ? control : null;
  shownAddress = url.pathname + url.search;
  sayIfSlow();
  refresh(url);
}

document.addEventListener("input", ({ target }) => {
  if (!target.form?.matches("[data-filters]")) return;
  clearTimeout(typingTimer);
  typingTimer = setTimeout(() => filter(target), target.type === "search" ? TYPING_MS : 0);
});

document.addEventListener("keydown", (event) => {
  const search = document.querySelector("input[type=search]");
  if (event.key === "/" && search && !event.target.matches("input, textarea, select")) {
    event.preventDefault();
    search.focus();
  }
});

document.addEventListener("submit", (event) => {
  if (!event.target.matches("[data-filters]")) return leave();
  event.preventDefault(); // loading the page anew would empty its other forms
  clearTimeout(typingTimer);
  filter(event.target.querySelector("input[type=search], select"));
  typedIn = null;
});
addEventListener("popstate", () => {
  if (shownAddress !== location.pathname + location.search) location.reload();
});
document.addEventListener("click", (event) => {
  const link = event.target.closest("a[href^='/']:not([download])");
  if (link && !(event.ctrlKey || event.metaKey || event.shiftKey)) leave();
  if (event.target.closest("#theme")) switchTheme();
});
addEventListener("pageshow", () => say(""));
addEventListener("hashchange", () => say(""));
addEventListener("DOMContentLoaded", () => {
  document.getElementById("theme").hidden = false;
  revealChosenTool();
  setTimeout(poll, POLL_MS);
  const slowPart = document.querySelector("a[data-deferred]");
  if (slowPart) {
    history.replaceState(null, "", slowPart.href + location.hash);
    shownAddress = location.pathname + location.search;
    refresh(slowPart.href);
  }
});
