// Keyboard shortcuts. A control declares its own with `data-keys`, so each one works exactly
// where its control is on show, and the help overlay can list them from the page itself.

const SEQUENCE_MS = 5000;
const ROW_STEPS = { j: 1, k: -1 };

export function controlsWithKeys(within) {
  return [...within.querySelectorAll("[data-keys]:not(:disabled)")];
}

export function listenForKeys() {
  let goingUntil = 0; // "g" begins a sequence of two keys
  document.addEventListener("keydown", (event) => {
    if (isTyping(event) && event.key === "Escape") return event.target.blur();
    if (isTyping(event) || isForSomethingElse(event)) return;
    const keys = event.timeStamp < goingUntil ? `g ${event.key}` : event.key;
    goingUntil = keys === "g" ? event.timeStamp + SEQUENCE_MS : 0;
    if (perform(keys)) event.preventDefault();
  });
}

function isTyping({ target }) {
  return target.matches("input, textarea, select") && !target.closest("dialog");
}

function isForSomethingElse(event) {
  const isAltGraph = event.getModifierState("AltGraph"); // which some layouts need for [ and ]
  const hasModifier = (event.ctrlKey || event.metaKey || event.altKey) && !isAltGraph;
  return hasModifier || event.key.length > 1 || document.querySelector("dialog[open]");
}

function perform(keys) {
  if (keys in ROW_STEPS) return moveAmongRows(ROW_STEPS[keys]);
  const control = controlsWithKeys(document).find((each) => each.dataset.keys === keys);
  if (control?.matches("input, select")) control.focus();
  else control?.click();
  return Boolean(control);
}

function moveAmongRows(step) {
  const rows = [...document.querySelectorAll("main tbody tr:has(a, button)")];
  const present = rows.indexOf(document.activeElement.closest("tr"));
  rows[present < 0 ? 0 : present + step]?.querySelector("a, button").focus();
  return rows.length > 0;
}
