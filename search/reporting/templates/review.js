// The worklist, the gallery and the keys. It runs before the patients' pictures have arrived.

const NORMAL = "Normal";
const byId = (id) => document.getElementById(id);
const page = document.body.dataset.page;
const answers = new window.Answers(page, () => {
  byId("forgetful").hidden = false;
});
const list = byId("worklist").tBodies[0];
const rows = [...list.rows];
const dialog = byId("large");
let current = null;
let focused = 0;

const articleOf = (row) => byId(`case-${row.dataset.order}`);
const regionsOf = (row) => [...(articleOf(row)?.querySelectorAll(".region") ?? [])];
const answerOf = (row, question) => answers.get(row.dataset.order, question);

// The worklist

function showState(row) {
  const asked = Number(row.dataset.asked);
  const answered = regionNumbers(row).filter((number) => answerOf(row, number)).length;
  const done = Boolean(answerOf(row, "diagnosis")) || (asked > 0 && answered === asked);
  row.classList.toggle("done", done);
  row.querySelector(".state").textContent = done ? "done" : answered ? `${answered} of ${asked}` : "";
}

function regionNumbers(row) {
  return Array.from({ length: Number(row.dataset.regions) }, (_, index) => index + 1);
}

function showProgress() {
  const left = rows.filter((row) => !row.classList.contains("done")).length;
  byId("progress").textContent = `${left} of ${rows.length} still to do`;
}

function filter() {
  const sought = byId("search").value.trim().toLowerCase();
  const verdict = byId("filter").value;
  for (const row of rows) {
    row.hidden =
      !row.dataset.patient.toLowerCase().includes(sought) ||
      (verdict !== "" && row.dataset.verdict !== verdict) ||
      (byId("to-do").checked && row.classList.contains("done"));
  }
  byId("nobody").hidden = rows.some((row) => !row.hidden);
}

function bestMatch() {
  const listed = [...list.rows].filter((row) => !row.hidden);
  return listed.find((row) => row.dataset.patient.length === byId("search").value.trim().length) ?? listed[0];
}

function sort(button) {
  const key = button.dataset.sort;
  const heading = button.parentElement;
  const sign = heading.ariaSort === "ascending" ? -1 : 1;
  const words = new Intl.Collator(undefined, { numeric: true }).compare;
  const compare = key === "value" ? (a, b) => a - b : words;
  for (const other of heading.parentElement.cells) other.ariaSort = null;
  heading.ariaSort = sign > 0 ? "ascending" : "descending";
  list.append(...rows.toSorted((a, b) => sign * compare(a.dataset[key], b.dataset[key])));
}

function open(row) {
  if (!row) return;
  dialog.close();
  for (const each of document.querySelectorAll(".current")) each.classList.remove("current");
  current = row;
  focused = 0;
  row.classList.add("current");
  articleOf(row)?.classList.add("current");
  history.replaceState(null, "", `#patient-${row.dataset.order}`);
  showAnswers(row);
}

function move(step) {
  const all = step > 0 ? [...list.rows] : [...list.rows].reverse();
  open(all.slice(all.indexOf(current) + 1).find((row) => !row.hidden));
  current.scrollIntoView({ block: "nearest" });
  focus(0);
}

// The gallery

/** Where the reader clicked, or else the region's strongest spot. A rejection is always about that spot. */
function placeOf(row, { dataset }) {
  const clicked = answerOf(row, dataset.region) !== NORMAL && answerOf(row, `${dataset.region} place`);
  return clicked ? clicked.split(" ") : [dataset.x, dataset.y];
}

function place(crop, { clientX, clientY }) {
  const [left, top, width, height] = crop.dataset.box.split(" ").map(Number);
  const shown = crop.getBoundingClientRect();
  const at = [left + (width * (clientX - shown.x)) / shown.width, top + (height * (clientY - shown.y)) / shown.height];
  const { dataset } = focusedRegion();
  if (["", NORMAL].includes(answerOf(current, dataset.region))) answer(dataset.region, dataset.class);
  answer(`${dataset.region} place`, at.map(Math.floor).join(" "));
}

function showPlace(row, region) {
  const crop = region.querySelector(".crop");
  if (!crop) return;
  const [left, top, width, height] = crop.dataset.box.split(" ").map(Number);
  const [x, y] = placeOf(row, region);
  crop.querySelector(".dot").style.inset = `${(100 * (y - top)) / height}% auto auto ${(100 * (x - left)) / width}%`;
}

function showAnswer(row, region) {
  const box = region.querySelector(".answer");
  if (!box) return;
  const answer = answerOf(row, region.dataset.region);
  const normal = answer.trim().toLowerCase() === NORMAL.toLowerCase();
  const confirmed = answer === region.dataset.class;
  const input = box.querySelector("input");
  region.classList.toggle("normal", normal);
  region.classList.toggle("abnormal", answer !== "" && !normal);
  box.querySelector("[data-answer=confirm]").ariaPressed = confirmed;
  box.querySelector("[data-answer=reject]").ariaPressed = normal;
  box.querySelector("output").textContent = answer;
  showPlace(row, region);
  if (input !== document.activeElement) input.value = normal || confirmed ? "" : answer;
}

function showAnswers(row) {
  const enlarged = row === current ? dialog.querySelectorAll(".region") : [];
  for (const region of [...regionsOf(row), ...enlarged]) showAnswer(row, region);
  for (const field of articleOf(row)?.querySelectorAll("[data-field]") ?? []) {
    if (field !== document.activeElement) field.value = answerOf(row, field.dataset.field);
    if (field.nextElementSibling) field.nextElementSibling.textContent = field.value;
  }
  showState(row);
}

function answer(question, text) {
  answers.set(current.dataset.order, question, text.trim());
  showAnswers(current);
  showProgress();
}

const focusedRegion = () => (dialog.open ? dialog.querySelector(".region") : regionsOf(current)[focused]);

function focus(index) {
  focused = Math.max(0, Math.min(index, regionsOf(current).length - 1));
  if (dialog.open) enlarge();
  else focusedRegion()?.focus();
}

function enlarge() {
  const region = regionsOf(current)[focused];
  if (!region) return;
  byId("enlarged").replaceChildren(region.cloneNode(true));
  if (!dialog.open) dialog.showModal();
  focusedRegion().focus();
}

/** A button that is pressed again takes its answer back. A key answers, and goes on to the next region. */
function judge(kind, byKey) {
  const region = focusedRegion();
  if (!region?.dataset.class) return;
  const given = kind === "confirm" ? region.dataset.class : NORMAL;
  answer(region.dataset.region, !byKey && answerOf(current, region.dataset.region) === given ? "" : given);
  if (byKey) focus(focused + 1);
}

function save() {
  const marks = [["patient_id", "image", "x", "y", "cell_label", "suggested"]];
  const diagnoses = [["patient_id", "label", "note"]];
  for (const row of rows) {
    for (const region of regionsOf(row)) {
      const label = answerOf(row, region.dataset.region);
      if (label) marks.push([row.dataset.patient, region.dataset.image, ...placeOf(row, region), label, "yes"]);
    }
    const given = ["diagnosis", "note"].map((field) => answerOf(row, field));
    if (given.some(Boolean)) diagnoses.push([row.dataset.patient, ...given]);
  }
  window.Answers.download(`marks-${page.slice(0, 6)}.csv`, marks);
  window.Answers.download(`diagnoses-${page.slice(0, 6)}.csv`, diagnoses);
}

// Events

const toggleHeat = () => document.body.classList.toggle("no-heat");
const CLICKS = {
  "#worklist tbody tr": (row) => {
    open(row);
    focus(0);
  },
  "[data-sort]": sort,
  "[data-move]": (button) => move(Number(button.dataset.move)),
  "[data-step]": (button) => focus(focused + Number(button.dataset.step)),
  "[data-answer]": (button) => judge(button.dataset.answer, false),
  "[data-pin]": (pin) => {
    focus(pin.dataset.pin - 1);
    enlarge();
  },
  "main .region .close-up": enlarge,
  "dialog .crop": place,
  ".heat-switch": toggleHeat,
  "#close": () => dialog.close(),
  "#save": save,
};
const KEYS = {
  arrowleft: () => focus(focused - 1),
  arrowright: () => focus(focused + 1),
  c: () => judge("confirm", true),
  x: () => judge("reject", true),
  r: () => focusedRegion()?.querySelector("input")?.focus(),
  d: () => articleOf(current)?.querySelector("select").focus(),
  n: () => move(1),
  p: () => move(-1),
  h: toggleHeat,
  "/": () => byId("search").focus(),
};

function noteRegion({ target }) {
  const region = target.closest?.(".region");
  if (region) focused = region.dataset.region - 1;
}

document.addEventListener("focusin", noteRegion);
document.addEventListener("click", (event) => {
  noteRegion(event);
  for (const [selector, act] of Object.entries(CLICKS)) {
    const found = event.target.closest(selector);
    if (found) {
      event.preventDefault();
      act(found, event);
      return;
    }
  }
});
document.addEventListener("input", ({ target }) => {
  if (target.closest("nav")) filter();
  else answer(target.dataset.field ?? target.closest(".region").dataset.region, target.value);
});
document.addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing || !current) return;
  if (target.matches("input:not([type=checkbox]), select, textarea")) {
    if (key !== "Escape" && (key !== "Enter" || target.matches("textarea"))) return;
    if (target.id === "search" && key === "Enter") open(bestMatch());
    target.blur();
    focus(focused);
  } else if (key === "Enter" && target.matches(".region")) {
    if (dialog.open) dialog.close();
    else enlarge();
  } else if (Object.hasOwn(KEYS, key.toLowerCase())) KEYS[key.toLowerCase()]();
  else return;
  event.preventDefault();
});
dialog.addEventListener("close", () => focusedRegion()?.focus());

function showAll() {
  for (const row of rows) showState(row);
  if (current) showAnswers(current);
  showProgress();
}

window.addEventListener("storage", showAll);
window.addEventListener("beforeunload", (event) => answers.atRisk && event.preventDefault());
window.addEventListener("beforeprint", () => {
  for (const row of rows) {
    articleOf(row)?.classList.toggle("unlisted", row.hidden);
    showAnswers(row);
  }
});

// A patient who is chosen before their pictures have arrived is shown when those do.
const arrivals = new MutationObserver(() => {
  if (current && articleOf(current)?.matches(":not(.current)") && articleOf(current).nextElementSibling) open(current);
});
arrivals.observe(document.querySelector("main"), { childList: true });
byId("save").disabled = true;
document.addEventListener("DOMContentLoaded", () => {
  arrivals.disconnect();
  byId("save").disabled = false;
  if (current && !articleOf(current).matches(".current")) open(current);
  showAll();
});

document.documentElement.classList.add("live");
showAll();
open(rows.find((row) => location.hash === `#patient-${row.dataset.order}`) ?? rows[0]);
