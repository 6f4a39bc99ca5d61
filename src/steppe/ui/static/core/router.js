// Moving between pages without a reload.

import { confirm } from "../parts/dialog.js";
import { problem } from "../parts/states.js";
import { ApiError, storedToken } from "./api.js";
import { render } from "./dom.js";
import { Page } from "./page.js";

const CLOCK_MS = 15_000; // so that "2m ago" stays true

let root, open, page, address;
const listeners = [];

export function startRouter(element, openPage) {
  [root, open] = [element, openPage];
  document.addEventListener("click", followLink);
  addEventListener("popstate", async () => {
    if (!(await mayLeave())) return history.pushState(null, "", address);
    reopen();
    root.focus({ preventScroll: true });
  });
  addEventListener("beforeunload", (event) => {
    if (page.hasUnsavedWork()) event.preventDefault();
  });
  setInterval(() => page.redraw(), CLOCK_MS);
  reopen();
}

export function onNavigation(listener) {
  listeners.push(listener);
}

export async function navigate(href) {
  if (!(await mayLeave())) return;
  if (href !== location.pathname + location.search) history.pushState(null, "", href);
  reopen();
  scrollTo(0, 0);
  root.focus({ preventScroll: true });
}

/** Another token may show other things. But signing in anew must not cost what is being typed. */
export function reopenUnlessEditing() {
  const isAsking = storedToken.get() && document.querySelector("dialog.with-fields[open]");
  if (page.hasUnsavedWork() || isAsking) page.reconsider();
  else reopen();
}

async function reopen() {
  page?.close();
  // A question left open would act on something that is no longer on show.
  for (const each of document.querySelectorAll("dialog.question")) each.close();
  render(root, []);
  const opened = (page = new Page(root));
  address = location.href;
  for (const each of listeners) each();
  try {
    await open(opened);
  } catch (error) {
    if (error instanceof ApiError) opened.show(() => problem(error));
    else if (error.name !== "AbortError") throw error;
  }
}

export function refreshPage() {
  page.refresh();
}

async function mayLeave() {
  if (!page.hasUnsavedWork()) return true;
  const text = "What you have typed here has not been saved.";
  return confirm({ title: "Discard your changes?", text, verb: "Discard", danger: true });
}

function followLink(event) {
  const href = event.target.closest("a:not([target])")?.getAttribute("href");
  const wantsElsewhere = event.ctrlKey || event.metaKey || event.shiftKey || event.altKey;
  if (!href?.startsWith("/ui/") || wantsElsewhere) return;
  event.preventDefault();
  navigate(href);
}
