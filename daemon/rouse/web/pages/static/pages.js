// Every page works without this script. It adds live updates, the reader's time zone and live output.

const main = document.getElementById("main");
const all = (selector) => document.querySelectorAll(selector);
const byId = (id) => document.getElementById(id);

// Times

const skew = document.documentElement.dataset.now - Date.now();
const UNITS = { d: 86400, h: 3600, m: 60, s: 1 };
const timeOfDay = new Intl.DateTimeFormat(undefined, { timeStyle: "medium" });
const dayAndTime = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric", hour: "numeric", minute: "2-digit" });
const inFull = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "long" });

function duration(milliseconds, units) {
  let seconds = Math.max(Math.floor(milliseconds / 1000), 1);
  const parts = [];
  for (const [unit, size] of Object.entries(UNITS)) {
    const count = Math.floor(seconds / size);
    seconds %= size;
    if (count || parts.length) parts.push(count ? count + unit : "");
  }
  return parts.slice(0, units).join(" ").trim();
}

function tell(within) {
  const now = Date.now() + skew;
  for (const time of within.querySelectorAll("time[data-as]")) {
    const at = new Date(time.dateTime);
    const text = {
      clock: () => (at.toDateString() === new Date(now).toDateString() ? timeOfDay : dayAndTime).format(at),
      ago: () => `${duration(now - at, 1)} ago`,
      since: () => duration(now - at, 2),
      left: () => duration(at - now, 2),
    }[time.dataset.as]();
    if (time.textContent !== text) time.textContent = text;
    time.title ||= inFull.format(at);
  }
}

// Patching the page in place, which keeps focus, scroll, open sections and typed text

const served = new WeakMap([...all("details")].map((each) => [each, each.open]));
const holdsText = (node) =>
  node.matches?.(".approval") && [...node.querySelectorAll("textarea, select, [type=number]")].some((each) => each.value);

function isReaders(node, attribute) {
  if (attribute === "value") return node.matches("input:not([type=hidden], [type=range])");
  return attribute === "open" || attribute === "selected";
}

function patch(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (value === old.getAttribute(name) || isReaders(old, name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  if (old.matches("details")) {
    // A step opens when it becomes active. Only the reader closes one.
    if (fresh.open && !served.get(old)) old.open = true;
    served.set(old, fresh.open);
  }
  if (!old.matches("textarea, [data-output], noscript")) patchChildren(old, fresh);
}

function patchChildren(old, fresh) {
  const wanted = new Set([...fresh.children].map((child) => child.id));
  const keyed = new Map();
  for (const child of [...old.children]) {
    if (!child.id) continue;
    if (wanted.has(child.id)) keyed.set(child.id, child);
    else if (holdsText(child)) child.classList.add("stale");
    else child.remove();
  }
  let cursor = old.firstChild;
  const discard = () => {
    const passed = cursor;
    cursor = cursor.nextSibling;
    if (!passed.id) passed.remove();
  };
  for (const child of [...fresh.childNodes]) {
    let match = keyed.get(child.id);
    if (match) {
      if (cursor && match.compareDocumentPosition(cursor) & Node.DOCUMENT_POSITION_PRECEDING) {
        while (cursor !== match) discard();
      }
    } else if (!child.id && cursor && !cursor.id && cursor.nodeName === child.nodeName) {
      match = cursor;
    }
    if (match && match === cursor) cursor = cursor.nextSibling;
    else old.insertBefore(match ?? child, cursor);
    if (match) patch(match, child);
  }
  while (cursor) discard();
}

function show(html) {
  const fresh = new DOMParser().parseFromString(html, "text/html").getElementById("main");
  tell(fresh);
  patch(main, fresh);
  for (const each of all("details")) if (!served.has(each)) served.set(each, each.open);
  document.title = main.dataset.title;
  const slider = byId("at");
  if (slider && !travelling && !slider.matches(":active")) slider.value = slider.defaultValue;
  followOutput();
}

// The stream

const SILENCE = 40_000; // the daemon speaks every 15 s
let stream, timer;

function report(trouble, live = false) {
  byId("connection").textContent = trouble;
  byId("live").hidden = !live;
}

function disconnect() {
  stream?.close();
  stream = null;
  clearTimeout(timer);
}

function connect() {
  disconnect();
  // A browser has six connections to a host, so a hidden tab gives its own back.
  if (!main.dataset.live || document.hidden) return report("");
  const heard = () => {
    clearTimeout(timer);
    timer = setTimeout(lost, SILENCE);
  };
  heard();
  stream = new EventSource(location.pathname + main.dataset.live);
  stream.onopen = () => report("", true);
  stream.onerror = lost;
  stream.onmessage = (message) => {
    heard();
    report("", true);
    show(JSON.parse(message.data));
  };
  stream.addEventListener("beat", heard);
  stream.addEventListener("broken", () => report("This page can't be updated. Reload it to see why."));
}

async function lost() {
  const refused = stream?.readyState === EventSource.CLOSED;
  disconnect();
  timer = setTimeout(connect, refused ? 3000 : 1000);
  const answer = refused && (await fetch(location.pathname, { method: "HEAD" }).catch(() => null));
  if (stream) return;
  report(
    answer?.status === 401
      ? "You are signed out, so this page is not up to date. Run “rouse open” to sign in."
      : "The connection to Rouse is lost, so this page may be out of date. Trying again…",
  );
}

document.addEventListener("visibilitychange", connect);

// Moving through a run's log

let travelling = false;

async function travel(slider) {
  byId("at-shown").textContent = slider.valueAsNumber.toLocaleString("en");
  if (travelling) return;
  travelling = true;
  disconnect();
  try {
    for (let shown; shown !== slider.value; ) {
      shown = slider.value;
      const address = new URL(location.pathname, location);
      address.search = new URLSearchParams(new FormData(slider.form));
      if (shown === slider.max) address.searchParams.delete("at");
      const answer = await fetch(address);
      if (!answer.ok) return location.assign(address);
      show(await answer.text());
      history.replaceState(null, "", address);
    }
    connect();
  } catch {
    lost();
  } finally {
    travelling = false;
  }
}

main.addEventListener("input", ({ target }) => target.id === "at" && travel(target));

// The output of steps that are open

const KEPT_CHARACTERS = 200_000;
const outputs = new WeakMap();

async function readOutput(pre) {
  const place = outputs.get(pre) ?? { offset: 0, text: "" };
  if (place.busy || place.done) return;
  outputs.set(pre, place);
  place.busy = true;
  try {
    for (let before; before !== place.offset && !place.done && pre.isConnected; ) {
      before = place.offset;
      const answer = await fetch(`${pre.dataset.output}&offset=${before}`);
      if (!answer.ok) break;
      const { text, offset, done } = await answer.json();
      Object.assign(place, { offset, done, text: (place.text + text).slice(-KEPT_CHARACTERS) });
    }
  } catch {
    // The stream reports a lost connection, and the next tick asks again.
  }
  place.busy = false;
  if (pre.textContent === place.text) return;
  const atEnd = pre.scrollHeight - pre.scrollTop - pre.clientHeight < 8;
  pre.textContent = place.text;
  if (atEnd) pre.scrollTop = pre.scrollHeight;
}

function followOutput() {
  all("details[open] [data-output]").forEach(readOutput);
}

main.addEventListener("toggle", followOutput, true);

// Forms

document.addEventListener("submit", ({ target: form }) => {
  if (form.method !== "post") return;
  const set = (name, value) => {
    const input = form.elements[name] ?? Object.assign(document.createElement("input"), { type: "hidden", name });
    input.value = value;
    form.append(input);
  };
  // A stream is shared by its viewers, so its forms come without the token.
  set("token", document.querySelector("meta[name=form-token]").content);
  // Servers on this host's other ports get the cookie too. They can't read this key, so they can't act.
  if (form.id === "sign-in") localStorage.rouseKey ??= crypto.getRandomValues(new Uint32Array(4)).join("-");
  set("key", localStorage.rouseKey ?? "");
});

// Links to steps

function reveal(hash) {
  const step = byId(hash.slice(1));
  if (step?.matches("details")) step.open = true;
}

main.addEventListener("click", ({ target }) => reveal(target.closest("a[href^='#']")?.getAttribute("href") ?? ""));

function centreGraph() {
  const canvas = byId("canvas");
  const node = byId(location.hash.replace("#step-", "node-")) ?? canvas?.querySelector(".asking, .failed, .running, .waiting");
  if (!canvas || !node) return;
  const [outer, inner] = [canvas, node].map((each) => each.getBoundingClientRect());
  if (inner.bottom > outer.bottom) canvas.scrollTop += inner.top - outer.top - outer.height / 2;
  if (inner.right > outer.right) canvas.scrollLeft += inner.right - outer.right + 16;
}

function tick() {
  if (document.hidden) return;
  tell(document);
  followOutput();
}

tell(document);
reveal(location.hash);
centreGraph();
followOutput();
connect();
setInterval(tick, 1000);
