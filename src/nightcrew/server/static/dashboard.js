// Pages come whole from the server. This keeps them current, and sends what a person does to the JSON API:
// a form or a button says `data-call="METHOD /path"`, and maybe where to go (`data-then`) or what to say (`data-done`).
"use strict";

const page = document.getElementById("page");
let shown = "";
let asked = 0;
let dragged = null;
let toastTimer;

// Morphing changes only what differs, so typed text, focus and open folds stay as they are.
async function refresh() {
  const turn = ++asked;
  const text = await fetch(location.href, { headers: { Accept: "text/html" } })
    .then((response) => (response.status < 500 ? response.text() : null))
    .catch(() => null);
  document.getElementById("offline").hidden = text !== null;
  if (text === null || text === shown || turn !== asked || dragged) return;
  shown = text;
  const fresh = new DOMParser().parseFromString(text, "text/html");
  const content = fresh.getElementById("page");
  if (!content) return;
  document.title = fresh.title;
  page.dataset.refresh = content.dataset.refresh;
  const following = document.getElementById("transcript") && scrollY > 0 && distanceToEnd() < 40;
  await htmx.swap({ text: content.innerHTML, target: page, sourceElement: page, swap: "innerMorph" });
  if (following) scrollBy(0, distanceToEnd());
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
  if (!response.ok) throw new Error(answer.error.message);
  if (answer.ok === false) throw new Error(answer.error);
  return answer;
}

// An error names an option before a colon or in backticks. A form knows it by its label.
function explain(error, fields = [], problem = null) {
  const named = [];
  const text = error.message.replace(/^(\w+): |`(.*?)`/g, (all, key, quoted) => {
    const field = fields.find((field) => field.name === (key ?? quoted));
    const label = field?.labels[0]?.querySelector("span").textContent;
    if (field) named.push(field);
    if (key) return label ? `${label}: ` : "";
    return label ? `“${label}”` : all;
  });
  problem ? (problem.textContent = text) : toast(text, true);
  named[0]?.closest("details")?.setAttribute("open", "");
  named[0]?.focus();
}

function valueOf(field) {
  if (field.type === "checkbox") return field.checked;
  if ("list" in field.dataset) return field.value.split("\n").map((line) => line.trim()).filter(Boolean);
  if (!field.value.trim()) return field.required ? "" : null;
  return field.type === "text" ? field.value.trim() : field.value; // a phone's keyboard adds a space
}

function isChanged(field) {
  if (field.type === "checkbox") return field.checked !== field.defaultChecked;
  if (field.options) return field.value !== (field.querySelector("[selected]")?.value ?? "");
  return field.value !== field.defaultValue;
}

async function act(source, fields) {
  const { call: route, then, done, confirm: question } = source.dataset;
  if (source.ariaBusy || (question && !confirm(question))) return;
  const sent = fields.filter((field) => field.name && (!("changes" in source.dataset) || isChanged(field)));
  const problem = source.querySelector("[role=alert]");
  source.ariaBusy = "true";
  problem?.replaceChildren();
  try {
    const answer = await call(...route.split(" "), Object.fromEntries(sent.map((field) => [field.name, valueOf(field)])));
    const filled = (template) => template.replace(/\{(\w+)\}/g, (_, key) => encodeURIComponent(answer[key]));
    if (then) return location.assign(filled(then));
    if (done) toast(filled(done));
    if (route.startsWith("POST")) source.reset?.();
    await refresh();
  } catch (error) {
    explain(error, fields, problem);
  } finally {
    source.ariaBusy = null;
  }
}

async function move(card, lane) {
  if (card.closest("[data-lane]").dataset.lane === lane) return;
  card.querySelector("details").open = false;
  try {
    toast(`Moved to ${(await call("PATCH", `/api/board/tasks/${card.dataset.card}`, { lane })).lane}.`);
    await refresh();
    document.getElementById(card.id)?.querySelector("summary").focus();
  } catch (error) {
    explain(error);
  }
}

function markLane(lane) {
  for (const each of page.querySelectorAll("[data-lane]")) each.classList.toggle("target", each === lane);
}

const listeners = {
  submit(event) {
    if (!event.target.dataset.call) return;
    event.preventDefault();
    act(event.target, [...event.target.elements].filter((field) => field.tagName !== "BUTTON"));
  },
  click(event) {
    const { target } = event;
    const button = target.closest("button");
    // By the second half of a double click, the next approval's button may lie under the pointer.
    if (button && event.detail > 1) return event.preventDefault();
    if (button?.dataset.call) act(button, [button]);
    if (button?.dataset.move) move(button.closest("[data-card]"), button.dataset.move);
    for (const menu of page.querySelectorAll(".menu[open]")) menu.open = menu.contains(target);
  },
  keydown(event) {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) event.target.form?.requestSubmit();
    if (event.key === "Escape") event.target.closest(".menu[open]")?.querySelector("summary").click();
  },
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
keepCurrent();
