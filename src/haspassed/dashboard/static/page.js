// The page works without this. It adds refreshing in place, and the arrow keys on the time line.
"use strict";

const byId = (id) => document.getElementById(id);
const served = new Map(); // each live part's HTML, as the server last sent it
let paused = false;
let latest = 0;
let timer;

// Without the live parts inside it, so that a ticking clock does not replace the buttons beside it.
function ownHtml(part) {
  const copy = part.cloneNode(true);
  for (const inner of copy.querySelectorAll("[data-live]")) inner.replaceChildren();
  return copy.outerHTML;
}

function isInUse(part) {
  const selection = getSelection();
  const fields = [...part.querySelectorAll("input")];
  return (
    part.matches(":active") ||
    (!selection.isCollapsed && part.contains(selection.anchorNode)) ||
    fields.some((field) => field.value !== field.defaultValue) ||
    (part.contains(document.activeElement) && document.activeElement.matches("input, select"))
  );
}

function show(page, asked) {
  const focused = document.activeElement.id;
  const opened = [...document.querySelectorAll("details")].map((each) => [each.id, each.open]);
  for (const part of document.querySelectorAll(".held")) part.classList.remove("held");
  for (const fresh of page.querySelectorAll("[data-live]")) {
    const part = byId(fresh.id);
    if (!part || served.get(fresh.id) === ownHtml(fresh)) continue;
    if (!asked && isInUse(part)) part.classList.add("held");
    else {
      served.set(fresh.id, ownHtml(fresh));
      part.replaceWith(fresh.cloneNode(true));
    }
  }
  for (const [id, open] of opened) byId(id)?.toggleAttribute("open", open);
  byId(focused)?.focus({ preventScroll: true });
  document.title = page.title;
  document.body.dataset.every = page.body.dataset.every;
  keepOneTabStopInEachRow();
}

async function refresh(asked) {
  const mine = ++latest;
  try {
    const response = await fetch(location.href, { signal: AbortSignal.timeout(20000) });
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    if (mine !== latest) return;
    byId("offline").hidden = Boolean(page.getElementById("lines"));
    if (byId("offline").hidden) show(page, asked);
  } catch {
    byId("offline").hidden = false;
  }
  sayIfLive();
  wait();
}

function sayIfLive() {
  byId("held").hidden = !document.querySelector(".held");
  const stale = !byId("offline").hidden ? "Offline" : !byId("held").hidden && "Held";
  byId("live").classList.toggle("stale", Boolean(stale));
  byId("live").textContent = paused ? "Paused" : stale || "Live";
}

function wait() {
  clearTimeout(timer);
  timer = setTimeout(() => (paused || document.hidden ? wait() : refresh()), document.body.dataset.every * 1000);
}

function keepOneTabStopInEachRow() {
  for (const track of document.querySelectorAll(".track")) {
    const marks = [...track.querySelectorAll("a")];
    const stop =
      marks.find((mark) => mark === document.activeElement) ??
      marks.find((mark) => mark.ariaCurrent) ??
      marks.findLast((mark) => mark.matches(".failed, .late")) ??
      marks.find((mark) => mark.matches(".due")) ??
      marks.at(-1);
    for (const mark of marks) mark.tabIndex = mark === stop ? 0 : -1;
  }
}

document.addEventListener("click", async (event) => {
  const link = event.target.closest("a[data-in-place]");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  const mark = link.id === "close" ? document.querySelector(".mark[aria-current]") : link;
  history.pushState(null, "", link.href.split("#")[0]);
  await refresh(true);
  byId(mark?.id)?.focus({ preventScroll: true });
  byId("detail")?.scrollIntoView({ block: "nearest" });
});

// The second click of a double click may land on the page that the first has loaded.
document.addEventListener("click", (event) => {
  if (event.detail > 1 && event.target.closest("form[method=post] button")) event.preventDefault();
});

document.addEventListener("keydown", (event) => {
  if (event.altKey || event.ctrlKey || event.metaKey || event.target.matches("input, select")) return;
  if (event.key === "Escape") byId("close")?.click();
  if (!event.target.matches("a.mark")) return;
  const marks = [...event.target.parentNode.querySelectorAll("a")];
  const at = marks.indexOf(event.target);
  const next = marks[{ ArrowLeft: at - 1, ArrowRight: at + 1, Home: 0, End: marks.length - 1 }[event.key]];
  if (next) {
    event.preventDefault();
    next.focus();
    keepOneTabStopInEachRow();
  }
});

byId("live").addEventListener("click", ({ target }) => {
  paused = target.classList.toggle("paused");
  sayIfLive();
  if (!paused) refresh();
});

addEventListener("popstate", () => refresh(true));
document.addEventListener("visibilitychange", () => paused || document.hidden || refresh());
for (const part of document.querySelectorAll("[data-live]")) served.set(part.id, ownHtml(part));
byId("live").hidden = false;
keepOneTabStopInEachRow();
wait();
