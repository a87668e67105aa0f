// The worklist, the gallery and the keys. It runs before the patients' pictures have arrived.
//
// The state is the answers, the current patient and the browser's own focus; show() draws it. A key answers the
// region that has the focus, and the page never puts the focus on an answered region: only the reader does.

const NORMAL = "Normal";
const COLUMNS = { marks: "patient_id,image,x,y,cell_label,suggested", diagnoses: "patient_id,label,note" };
const byId = (id) => document.getElementById(id);
const all = (selector, within = document) => [...(within?.querySelectorAll(selector) ?? [])];
const page = document.body.dataset.page;
const answers = new window.Answers(page);
const rows = all("#worklist tbody tr");
const dialog = byId("large");
let current = rows.find((row) => row.dataset.key === answers.get("current")) ?? rows[0];
let lastClick = null;

const articleOf = (row) => byId(`case-${row.dataset.order}`);
const regionsOf = (row) => all(".region", articleOf(row));
const markOf = (region) => answers.get(region.dataset.key);
const spotOf = (region) => [Number(region.dataset.x), Number(region.dataset.y)];
const boxOf = (region) => region.querySelector(".crop")?.dataset.box.split(" ").map(Number);
const isNormal = (label) => label?.toLowerCase() === NORMAL.toLowerCase();
const isUnsaved = (kind) => Boolean(answers.get(`unsaved ${kind}`));
const listed = () => all("#worklist tbody tr:not([hidden])");
const activeRegion = () => (dialog.open ? dialog.querySelector(".region") : document.activeElement.closest(".region"));
const indexOf = (region) => region.dataset.region - 1;

// Drawing

function showRow(row) {
  const asked = row.dataset.asked.split(",").filter(Boolean);
  const answered = asked.filter((key) => answers.get(key)).length;
  const done = Boolean(answers.get(`${row.dataset.key} diagnosis`)) || (answered > 0 && answered === asked.length);
  row.classList.toggle("done", done);
  row.querySelector(".state").textContent = done ? "done" : answered ? `${answered} of ${asked.length}` : "";
  row.hidden =
    !row.dataset.patient.toLowerCase().includes(byId("search").value.trim().toLowerCase()) ||
    !["", row.dataset.verdict].includes(byId("filter").value) ||
    (byId("to-do").checked && done);
  for (const each of [row, articleOf(row)]) each?.classList.toggle("current", row === current);
  articleOf(row)?.classList.toggle("unlisted", row.hidden);
}

function showAnswers(within) {
  for (const region of all(".region[data-key]", within)) {
    const { label = "", at = spotOf(region) } = markOf(region) || {};
    const confirmed = label === region.dataset.class;
    const input = region.querySelector("input");
    region.classList.toggle("normal", isNormal(label));
    region.classList.toggle("abnormal", label !== "" && !isNormal(label));
    region.querySelector("[data-answer=confirm]").ariaPressed = confirmed;
    region.querySelector("[data-answer=reject]").ariaPressed = isNormal(label);
    region.querySelector("output").textContent = label;
    if (input !== document.activeElement) input.value = isNormal(label) || confirmed ? "" : label;
    if (!boxOf(region)) continue;
    const [left, top, width, height] = boxOf(region);
    region.querySelector(".dot").style.left = `${(100 * (at[0] - left)) / width}%`;
    region.querySelector(".dot").style.top = `${(100 * (at[1] - top)) / height}%`;
  }
  for (const field of all(".opinion [data-key]", within)) {
    const text = answers.get(field.dataset.key) ?? "";
    if (field.value !== text) field.value = text;
    field.nextElementSibling.textContent = text;
  }
}

/** A number that would cover another moves aside, towards the overview's middle. */
function spreadNumbers(overview) {
  const taken = [];
  const overlap = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
  for (const badge of all(".badge", overview)) {
    const step = Number.parseFloat(badge.parentElement.style.left) < 50 ? 4 : -4;
    let shift = 0;
    do {
      badge.style.translate = `${shift}px`;
      shift += step;
    } while (taken.some((other) => overlap(other, badge.getBoundingClientRect())));
    taken.push(badge.getBoundingClientRect());
  }
}

function show() {
  rows.forEach(showRow);
  for (const within of [articleOf(current), dialog]) showAnswers(within);
  all(".overview", articleOf(current)).forEach(spreadNumbers);
  const left = rows.filter((row) => !row.classList.contains("done")).length;
  byId("progress").textContent = `${left} of ${rows.length} still to do`;
  byId("listed").textContent = `${listed().length} of ${rows.length} patients are listed.`;
  byId("forgetful").hidden = !answers.forgetful;
  for (const button of all("[data-save]")) button.classList.toggle("unsaved", isUnsaved(button.dataset.save));
}

function say(text) {
  for (const line of all(".current .said, dialog .said")) line.textContent = text;
}

// Moving

function open(row) {
  current = row ?? current;
  answers.set("current", current.dataset.key);
  dialog.close();
  show();
  say("");
}

function visit(row) {
  open(row);
  current.scrollIntoView({ block: "nearest" });
  articleOf(current)?.querySelector(".reason").scrollIntoView({ block: "nearest" });
  rest();
}

/** The focus goes to the next region that has no answer, or else to the patient's name. */
function rest(from = 0) {
  const waiting = regionsOf(current).filter((region) => !markOf(region));
  const next = waiting.find((region) => indexOf(region) >= from) ?? waiting[0];
  if (!next) dialog.close();
  focus(next ?? articleOf(current)?.querySelector("h2"));
}

const focus = (element) => (dialog.open ? enlarge(element) : element?.focus());

function move(step) {
  const order = step > 0 ? all("#worklist tbody tr") : all("#worklist tbody tr").reverse();
  const next = order.slice(order.indexOf(current) + 1).find((row) => !row.hidden);
  visit(next);
  if (!next) say(`The list has no ${step > 0 ? "later" : "earlier"} patient.`);
}

function stepRegion(step) {
  const regions = regionsOf(current);
  const from = activeRegion();
  const next = from ? regions[indexOf(from) + step] : regions.at(step > 0 ? 0 : -1);
  if (next) focus(next);
}

function enlarge(region) {
  dialog.querySelector("h2").textContent = current.dataset.patient;
  byId("enlarged").replaceChildren(region.cloneNode(true));
  if (!dialog.open) dialog.showModal();
  activeRegion().focus();
}

function leave() {
  const region = activeRegion();
  dialog.close();
  rest(region ? indexOf(region) : 0);
}

function sort(button) {
  const key = button.dataset.sort;
  const heading = button.parentElement;
  const sign = heading.ariaSort === "ascending" ? -1 : 1;
  const compare = key === "value" ? (a, b) => a - b : new Intl.Collator(undefined, { numeric: true }).compare;
  for (const other of heading.parentElement.cells) other.ariaSort = null;
  heading.ariaSort = sign > 0 ? "ascending" : "descending";
  current.parentElement.append(...rows.toSorted((a, b) => sign * compare(a.dataset[key], b.dataset[key])));
}

// Answering

/** A mark is its class and its place together. A rejection is always about the region's own spot. */
function mark(region, label, at = markOf(region)?.at ?? spotOf(region)) {
  answers.change([[region.dataset.key, label && { label, at: isNormal(label) ? spotOf(region) : at }]]);
  show();
  say(`Region ${region.dataset.region}: ${label || "no answer"}.`);
}

function answerByKey(labelOf, { repeat }) {
  const region = activeRegion();
  if (repeat || !region?.dataset.key) return;
  mark(region, labelOf(region));
  rest(indexOf(region));
}

/** A button that is pressed again takes its answer back. */
function answerByButton(button) {
  const region = button.closest(".region");
  const label = button.dataset.answer === "confirm" ? region.dataset.class : NORMAL;
  mark(region, button.ariaPressed === "true" ? "" : label);
  if (!dialog.open) rest(indexOf(region));
}

function place(crop, { clientX, clientY }) {
  const region = crop.closest(".region");
  const [left, top, width, height] = boxOf(region);
  const shown = crop.getBoundingClientRect();
  const at = [left + (width * (clientX - shown.x)) / shown.width, top + (height * (clientY - shown.y)) / shown.height];
  mark(region, region.matches(".abnormal") ? markOf(region).label : region.dataset.class, at.map(Math.floor));
}

function undo() {
  const keys = answers.undo();
  if (keys.length === 0) return say("There is nothing to undo.");
  const row = rows.find((each) => keys[0].startsWith(each.dataset.key));
  const region = regionsOf(row).find((each) => each.dataset.key === keys[0]);
  visit(row);
  if (region) rest(indexOf(region));
  const what = region ? `region ${region.dataset.region}` : `the ${keys[0].split(" ").at(-1)}`;
  say(`Undone: ${keys.length > 1 ? `${keys.length} loaded answers` : what}.`);
}

// Saving and loading

function savedRows(kind, row) {
  const { key, patient } = row.dataset;
  const opinion = ["diagnosis", "note"].map((field) => answers.get(`${key} ${field}`) ?? "");
  if (kind === "diagnoses") return opinion.some(Boolean) ? [[patient, ...opinion]] : [];
  const marked = regionsOf(row).filter(markOf);
  return marked.map((region) => [patient, region.dataset.image, ...markOf(region).at, markOf(region).label, "yes"]);
}

function save({ dataset: { save: kind } }) {
  const table = rows.flatMap((row) => savedRows(kind, row));
  const name = `${kind}-${page.slice(0, 6)}.csv`;
  if (table.length > 0) window.Answers.download(name, [COLUMNS[kind].split(","), ...table]);
  answers.set(`unsaved ${kind}`, null);
  const sent = `Saved ${name} to this browser's downloads, with ${table.length} row${table.length > 1 ? "s" : ""}.`;
  byId("saved").textContent = table.length > 0 ? sent : `There are no ${kind} to save.`;
  show();
}

/** The answers in a saved row. Each has the keys that it may belong to, the likeliest first. */
function loadedAnswers(kind, [patient, ...cells]) {
  const row = rows.find((each) => each.dataset.patient === patient);
  if (!row) return [{ keys: [] }];
  if (kind === "diagnoses") {
    const known = all("select option", articleOf(row)).some((option) => option.value === cells[0]);
    const diagnosis = { keys: known ? [`${row.dataset.key} diagnosis`] : [], value: cells[0] };
    return [diagnosis, { keys: [`${row.dataset.key} note`], value: cells[1] }].filter(({ value }) => value);
  }
  const [image, x, y, label] = cells;
  const at = [Number(x), Number(y)];
  const distance = (spot) => Math.hypot(spot[0] - at[0], spot[1] - at[1]);
  const holds = ([left, top, width, height] = []) => x >= left && x <= left + width && y >= top && y <= top + height;
  const regions = regionsOf(row).filter((region) => label && region.dataset.image === image);
  const exact = regions.filter((region) => [spotOf(region), markOf(region)?.at].map(String).includes(String(at)));
  const around = regions.filter((region) => !isNormal(label) && holds(boxOf(region)));
  around.sort((a, b) => distance(spotOf(a)) - distance(spotOf(b)));
  return [{ keys: (exact.length > 0 ? exact : around).map((region) => region.dataset.key), value: { label, at } }];
}

/** It adds to the page's answers, and replaces none. */
async function load(file) {
  const [header, ...table] = window.Answers.parse(await file.text());
  const kind = Object.keys(COLUMNS).find((each) => COLUMNS[each] === header?.join());
  if (!kind) return `${file.name} was not loaded: it lacks the columns of the marks or diagnoses that this page saves.`;
  const given = table.flatMap((cells) => loadedAnswers(kind, cells)).sort((a, b) => a.keys.length - b.keys.length);
  const placed = new Map();
  for (const { keys, value } of given)
    placed.set(
      keys.find((key) => !placed.has(key)),
      value,
    );
  placed.delete(undefined);
  const added = [...placed].filter(([key]) => !answers.get(key));
  answers.change(added);
  show();
  const counts = {
    loaded: added.length,
    "already answered here, and left as you gave them": placed.size - added.length,
    "not asked on this page, so keep that file": given.length - placed.size,
  };
  const parts = Object.entries(counts).filter(([, count], index) => count > 0 || index === 0);
  return `${file.name}: ${parts.map(([words, count]) => `${count} ${words}`).join("; ")}.`;
}

// Events

const toggleHeat = () => document.body.classList.toggle("no-heat");
const ANSWERS = { "[data-answer]": answerByButton, "dialog .crop": place };
const CLICKS = {
  ...ANSWERS,
  "#worklist tbody tr": visit,
  "[data-sort]": sort,
  "[data-move]": (button) => move(Number(button.dataset.move)),
  "[data-step]": (button) => stepRegion(Number(button.dataset.step)),
  "[data-pin]": (pin) => enlarge(regionsOf(current)[pin.dataset.pin - 1]),
  "main .region .close-up": (picture) => enlarge(picture.closest(".region")),
  "[data-save]": save,
  "#load": () => byId("files").click(),
  ".undo": undo,
  ".heat-switch": toggleHeat,
  "#close": leave,
};
const KEYS = {
  arrowleft: () => stepRegion(-1),
  arrowright: () => stepRegion(1),
  escape: leave,
  c: (event) => answerByKey((region) => region.dataset.class, event),
  x: (event) => answerByKey(() => NORMAL, event),
  r: () => activeRegion()?.querySelector("input")?.focus(),
  d: () => {
    dialog.close();
    articleOf(current)?.querySelector("select")?.focus();
  },
  n: () => move(1),
  p: () => move(-1),
  z: undo,
  h: toggleHeat,
  s: () => document.querySelector("[data-save]").focus(),
  "/": () => byId("search").focus(),
};

/** The second half of a double click or tap lands on whatever the first half put there. */
function isEcho({ detail, timeStamp, clientX, clientY }) {
  const near = lastClick && Math.hypot(clientX - lastClick.clientX, clientY - lastClick.clientY) < 20;
  return detail > 1 || (detail === 1 && near && timeStamp - lastClick.timeStamp < 400);
}

document.addEventListener("mousedown", (event) => {
  if (isEcho(event) && event.target !== document.activeElement) event.preventDefault();
});
document.addEventListener("click", (event) => {
  const selector = Object.keys(CLICKS).find((each) => event.target.closest(each));
  const ignored = isEcho(event) && (selector in ANSWERS || selector !== lastClick?.selector);
  lastClick = { selector, timeStamp: event.timeStamp, clientX: event.clientX, clientY: event.clientY };
  if (!selector) return;
  event.preventDefault();
  document.querySelector(".answer input:focus")?.blur();
  if (!ignored) CLICKS[selector](event.target.closest(selector), event);
});
document.addEventListener("input", ({ target }) => {
  if (target.dataset.key) answers.change([[target.dataset.key, target.value]], target.matches("textarea") && target);
  if (target.closest("nav, .opinion")) show();
  if (target.closest("nav") && current.hidden) open(listed()[0]);
});
document.addEventListener("change", async ({ target }) => {
  if (target.matches(".answer input")) mark(target.closest(".region"), target.value.trim());
  if (target.id !== "files") return;
  byId("saved").textContent = (await Promise.all([...target.files].map(load))).join(" ");
  target.value = "";
});
document.addEventListener("keydown", (event) => {
  const { target } = event;
  const key = event.key.toLowerCase();
  if (event.altKey || event.isComposing || ((event.ctrlKey || event.metaKey) && key !== "z")) return;
  if (target.matches("input:not([type=checkbox]), textarea, #filter")) {
    if (key !== "escape" && (key !== "enter" || target.matches("textarea"))) return;
    const region = activeRegion();
    const sought = byId("search").value.trim();
    target.blur();
    if (target.id === "search" && key === "enter")
      visit(listed().find((row) => row.dataset.patient.length === sought.length) ?? listed()[0]);
    else rest(region ? indexOf(region) : 0);
  } else if (key === "enter" && target.matches(".region, select")) {
    if (dialog.open || target.matches("select")) leave();
    else enlarge(target);
  } else if (Object.hasOwn(KEYS, key)) KEYS[key](event);
  else if (!target.matches("select") || !/^\S$/.test(key)) return; // A letter never chooses a diagnosis.
  event.preventDefault();
});
for (const name of ["storage", "resize"]) window.addEventListener(name, show);
window.addEventListener("beforeprint", () => showAnswers(document));
window.addEventListener("beforeunload", (event) => {
  if (answers.forgetful && Object.keys(COLUMNS).some(isUnsaved)) event.preventDefault();
});

// A patient who is chosen before their pictures have arrived is shown when those do.
const arrivals = new MutationObserver(() => articleOf(current)?.matches(":not(.current, :last-child)") && show());
arrivals.observe(document.querySelector("main"), { childList: true });
document.addEventListener("DOMContentLoaded", () => {
  arrivals.disconnect();
  for (const button of all("#top button")) button.disabled = false;
  show();
});
document.documentElement.classList.add("live");
show();
