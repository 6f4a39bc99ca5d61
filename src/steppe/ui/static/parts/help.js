// The overlay that lists the keyboard shortcuts.

import { h, render } from "../core/dom.js";
import { controlsWithKeys } from "../core/keys.js";
import { button } from "./basics.js";
import { openDialog } from "./dialog.js";

const IN_LISTS = [
  ["j", "Next row"],
  ["k", "Previous row"],
  ["Enter", "Open the row"],
];
const ON_JOBS_AND_NODES = [
  ["s", "Start a job"],
  ["x", "Stop a job"],
  ["p", "Promote canaries"],
  ["d", "Dispatch a job"],
  ["m", "Add node metadata"],
  ["d", "Drain a node"],
];

export function showHelp() {
  const groups = {
    "On this page": declaredIn("main"),
    "Go to": declaredIn(".menu"),
    Anywhere: [...declaredIn(".top"), ...IN_LISTS, ["Esc", "Close, or leave a field"]],
    "On a job's or a node's page": ON_JOBS_AND_NODES,
  };
  const sections = Object.entries(groups).filter(([, entries]) => entries.length > 0);
  openDialog("Keyboard shortcuts", "help", (dialog) => {
    const close = button("Close", () => dialog.close(), { kind: "small" });
    const head = h("header", h("h2", "Keyboard shortcuts"), close);
    render(dialog, [head, h("div", sections.map(section))]);
  });
}

function declaredIn(selector) {
  const controls = controlsWithKeys(document.querySelector(selector));
  return controls.map((each) => [each.dataset.keys, each.ariaLabel ?? each.textContent]);
}

function section([title, entries]) {
  const entry = ([keys, label]) =>
    h(
      "div",
      h("dt", label),
      h(
        "dd",
        keys.split(" ").map((key) => h("kbd", key)),
      ),
    );
  return h("section", h("h3", title), h("dl", entries.map(entry)));
}
