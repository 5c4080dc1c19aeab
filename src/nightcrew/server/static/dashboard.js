// Pages come whole from the server. This keeps them current, and sends what a person does to the JSON API:
// a form or a button says `data-call="METHOD /path"`, and maybe where to go (`data-then`) or what to say (`data-done`).
// It asks first with `data-confirm`, or with the text at the address in `data-ask`.
"use strict";

const HOLD_MS = 1500;
const OUTDATED = {
  401: "You are signed out, so this page is not kept up to date. Sign in again in another tab.",
  404: "What this page shows is gone.",
};
const page = document.getElementById("page");
const kept = document.getElementById("kept");
const holds = new WeakMap();
let shown = "";
let asked = 0;
let dragged = null;
let leaving = null;
let stream = null;
let draft = "";
let toastTimer;

// Morphing changes only what differs, so typed text, focus and open folds stay as they are.
async function refresh() {
  const turn = ++asked;
  const response = await fetch(location.href, { headers: { Accept: "text/html" } }).catch(() => null);
  const text = response?.ok ? await response.text().catch(() => null) : null;
  const banner = document.getElementById("offline");
  banner.hidden = text !== null || (response?.status < 500 && !page.querySelector(".side"));
  banner.textContent = OUTDATED[response?.status] ?? "The daemon does not answer. This page may be out of date.";
  if (text !== null && text !== shown && turn === asked && !dragged) await show(text);
  follow();
}

async function show(text) {
  shown = text;
  const fresh = new DOMParser().parseFromString(text, "text/html");
  const content = fresh.getElementById("page");
  if (!content) return;
  document.title = fresh.title;
  page.dataset.refresh = content.dataset.refresh;
  renewUntouched(content);
  const following = isAtEnd();
  const typed = unsent().map((field) => [field, field.form.id, field.value]);
  const places = new Map(deciders().map((group) => [group.dataset.decides, group.getBoundingClientRect().top]));
  const watcher = new MutationObserver(() => holdMoved(places));
  watcher.observe(page, { subtree: true, childList: true, attributeFilter: ["data-decides"] });
  await htmx.swap({ text: content.innerHTML, target: page, sourceElement: page, swap: "innerMorph" });
  watcher.disconnect();
  if (following) scrollBy(0, distanceToEnd());
  holdMoved(places);
  for (const [field, form, value] of typed) {
    if (field.isConnected && field.form.id === form) continue;
    field.value = field.defaultValue; // it may now belong to another form
    kept.hidden = false;
    append(kept.querySelector("textarea"), value);
  }
}

// Morphing skips an editor, which must keep the version that its typist began from. Until then it follows the page.
function renewUntouched(content) {
  for (const form of page.querySelectorAll("form[id][data-call][hx-morph-skip]")) {
    const fresh = content.querySelector(`#${form.id}`);
    if (fresh && !form.matches(":focus-within") && !fieldsOf(form).some(isChanged)) form.replaceWith(fresh.cloneNode(true));
  }
}

function fieldsOf(form) {
  return [...form.elements].filter((field) => field.tagName !== "BUTTON");
}

function deciders() {
  return [...page.querySelectorAll("[data-decides]")];
}

// A press that was meant for what lay there a moment ago must not decide what has taken its place.
function holdMoved(places) {
  for (const group of deciders()) {
    if (Math.abs(places.get(group.dataset.decides) - group.getBoundingClientRect().top) < 4) continue;
    for (const button of group.querySelectorAll("button")) {
      button.ariaDisabled = "true";
      clearTimeout(holds.get(button));
      holds.set(button, setTimeout(() => (button.ariaDisabled = null), HOLD_MS));
    }
  }
}

function unsent() {
  const fields = page.querySelectorAll("form[data-call] :is(textarea, input[type=text], input:not([type]))");
  return [...fields].filter((field) => field.value.trim() && isChanged(field) && field.form !== leaving);
}

function append(field, text) {
  field.value = [field.value, text].filter(Boolean).join("\n\n");
}

// A browser has six connections for a host, so only a page that is in view keeps a stream.
function follow() {
  const path = !document.hidden && page.querySelector("[data-follow]")?.dataset.follow;
  if (!path) return stopFollowing();
  if (stream) return;
  stream = new EventSource(path);
  stream.addEventListener("words", ({ data }) => {
    const { text, offset } = JSON.parse(data).data;
    draft = offset ? draft + text : text;
    showDraft();
  });
  stream.onmessage = async ({ data }) => {
    if (!draft || !["model", "fault", "charge", "end"].includes(JSON.parse(data).kind)) return;
    draft = "";
    await refresh();
    showDraft();
  };
  stream.onerror = stopFollowing; // the next refresh says whether there is more to follow
}

function stopFollowing() {
  stream?.close();
  stream = null;
  draft = "";
  if (!page.querySelector("[data-follow]")) showDraft();
}

function showDraft() {
  const following = isAtEnd();
  document.getElementById("draft")?.replaceChildren(draft);
  if (following) scrollBy(0, distanceToEnd());
}

function isAtEnd() {
  return page.querySelector("[data-follow]") && scrollY > 0 && distanceToEnd() < 40;
}

function distanceToEnd() {
  return document.documentElement.scrollHeight - scrollY - innerHeight;
}

async function keepCurrent() {
  while (Number(page.dataset.refresh)) {
    await new Promise((wake) => setTimeout(wake, page.dataset.refresh));
    if (!document.hidden) await refresh();
  }
}

function toast(text, failed = false) {
  const element = document.getElementById("toast");
  element.textContent = text;
  element.classList.toggle("failed", failed);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (element.textContent = ""), failed ? 10000 : 3000);
}

async function call(method, path, body) {
  const response = await fetch(path, { method, headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) }).catch(() => null);
  const answer = await response?.json().catch(() => null);
  if (!answer) throw new Error("The daemon did not answer. Once it is back, see whether this was done.");
  if (response.status === 401) throw new Error("You are signed out. Sign in again in another tab, and then try once more.");
  if (!response.ok) throw new Error(answer.error.message, { cause: answer.error.details.field });
  if (answer.ok === false) throw new Error(answer.error);
  return answer;
}

// An error names an option before a colon or in backticks, or quotes a part of its value. A form knows it by its label.
function explain(error, fields = [], problem = null) {
  const named = [];
  const text = error.message.replace(/^(\w+)[.\d]*: |`(.*?)`/g, (all, key, quoted) => {
    const field = problem?.closest("form").elements.namedItem(key ?? quoted);
    const label = (field?.type === "button" ? field : field?.labels?.[0]?.querySelector("span"))?.textContent;
    if (field) named.push(field);
    if (key) return label ? `${label}: ` : "";
    return label ? `“${label}”` : all;
  });
  const isQuoted = (part) => part.trim() && text.includes(`'${part.trim()}'`);
  named.push(...fields.filter(({ name, value = "" }) => name === error.cause || isQuoted(value)));
  named.push(...fields.filter(({ value = "" }) => value.split(/[,:\n]/).some(isQuoted)));
  problem ? (problem.textContent = text) : toast(text, true);
  named[0]?.closest("details")?.setAttribute("open", "");
  named[0]?.focus();
}

function valueOf(field) {
  if (field.elements) return [...field.elements].filter((box) => box.checked).map((box) => box.value);
  if ("blank" in field.dataset) return field.value;
  if (field.dataset.sends) return valueOf(field.form.elements[field.dataset.sends]);
  if (field.type === "checkbox") return field.checked;
  if ("list" in field.dataset) return field.value.split("\n").map((line) => line.trim()).filter(Boolean);
  if (!field.value.trim()) return field.required ? "" : null;
  return field.type === "text" ? field.value.trim() : field.value; // a phone's keyboard adds a space
}

function isChanged(field) {
  if (field.elements) return [...field.elements].some(isChanged);
  if (field.type === "checkbox") return field.checked !== field.defaultChecked;
  if (field.options) return field.value !== (field.querySelector("[selected]")?.value ?? "");
  return field.value !== field.defaultValue;
}

async function agrees({ ask, confirm: question }) {
  if (ask) {
    const response = await fetch(ask).catch(() => null);
    if (!response?.ok) throw new Error("The daemon did not answer, or you are signed out. Nothing was done.");
    question = await response.text();
  }
  return !question || confirm(question);
}

async function act(source, fields) {
  const { call: route, then, done } = source.dataset;
  if (source.ariaBusy) return;
  const sent = fields.filter((field) => field.name && (!("changes" in source.dataset) || isChanged(field)));
  const problem = source.querySelector("[role=alert]");
  const form = source.dataset.sends ? source.form : source;
  const unread = "takesBack" in source.dataset ? [...page.querySelectorAll("[data-unread]")].map((each) => each.dataset.unread) : [];
  const texts = unsent().filter((field) => field.form === form).map((field) => [field, field.value]);
  source.ariaBusy = "true";
  problem?.replaceChildren();
  try {
    if (!(await agrees(source.dataset))) return;
    leaving = form;
    const answer = await call(...route.split(" "), Object.fromEntries(sent.map((field) => [field.name, valueOf(field)])));
    const filled = (template) => template.replace(/\{(\w+)\}/g, (_, key) => encodeURIComponent(answer[key]));
    if (then && answer[/\{(\w+)/.exec(then)?.[1]] !== null) return location.assign(filled(then));
    if (done) toast(filled(done));
    // What was typed while the call was under way stays.
    if (route.startsWith("POST")) for (const [field, text] of texts) field.value = field.value.replace(text, "");
    else for (const [field, text] of texts) field.defaultValue = text;
    for (const text of unread) append(page.querySelector("#reply textarea"), text);
    leaving = null;
    await refresh();
  } catch (error) {
    leaving = null;
    explain(error, fields, problem);
  } finally {
    source.ariaBusy = null;
  }
}

async function move(card, lane) {
  const from = card.closest("[data-lane]").dataset.lane;
  const starts = lane === "ready" || lane === "running";
  if (from === lane) return;
  card.querySelector("details")?.removeAttribute("open");
  if (starts && "resumable" in card.dataset) return location.assign(`/board/${card.dataset.card}`); // which offers both ways
  if (!(await agrees({ confirm: card.dataset.leaving ?? (starts && card.dataset.starting) }))) return;
  try {
    toast(`Moved to ${(await call("PATCH", `/api/board/tasks/${card.dataset.card}`, { lane })).lane}.`);
    await refresh();
    document.getElementById(card.id)?.querySelector("summary")?.focus();
  } catch (error) {
    explain(error);
  }
}

function offerZone(button) {
  const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  const field = button.form.elements.timezone;
  button.textContent = `Use this browser’s: ${zone}`;
  button.hidden = zone === (field.value || field.placeholder);
  button.onclick = () => {
    field.value = zone;
    button.hidden = true;
    field.focus();
    field.dispatchEvent(new Event("input", { bubbles: true }));
  };
}

function markLane(lane) {
  for (const each of page.querySelectorAll("[data-lane]")) each.classList.toggle("target", each === lane);
}

const listeners = {
  submit(event) {
    if (!event.target.dataset.call) return;
    event.preventDefault();
    if (event.target.querySelector("[aria-disabled]")) return;
    act(event.target, fieldsOf(event.target));
  },
  click(event) {
    const { target } = event;
    const button = target.closest("button");
    if (button && (event.detail > 1 || button.ariaDisabled)) return event.preventDefault();
    if (target.closest("[data-href]")) location.assign(target.closest("[data-href]").dataset.href);
    if (button && kept.contains(button)) [kept.hidden, kept.querySelector("textarea").value] = [true, ""];
    if (button?.dataset.call) act(button, [button]);
    if (button?.dataset.move) move(button.closest("[data-card]"), button.dataset.move);
    for (const menu of page.querySelectorAll(".menu[open]")) menu.open = menu.contains(target);
  },
  keydown(event) {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey) && !event.target.closest("button")) event.target.form?.requestSubmit();
    if (event.key === "Escape") event.target.closest(".menu[open]")?.querySelector("summary").click();
  },
  visibilitychange: follow,
  dragstart(event) {
    dragged = event.target.closest?.("[data-card]");
    if (dragged) event.dataTransfer.setData("text/plain", dragged.dataset.card);
  },
  dragover(event) {
    const lane = dragged && event.target.closest("[data-lane]");
    if (lane) event.preventDefault();
    markLane(lane);
  },
  drop(event) {
    const lane = dragged && event.target.closest("[data-lane]");
    if (!lane) return;
    event.preventDefault();
    move(dragged, lane.dataset.lane);
  },
  dragend() {
    dragged = null;
    markLane(null);
  },
};
for (const [type, listener] of Object.entries(listeners)) document.addEventListener(type, listener);
addEventListener("beforeunload", (event) => unsent().length && event.preventDefault());
document.querySelectorAll("#own-zone").forEach(offerZone);
follow();
keepCurrent();
