// A refusal, shown beside what the user has typed.

import { ApiError } from "../core/api.js";
import { h, render } from "../core/dom.js";
import { onSessionChange, session } from "../core/session.js";
import { button, inline } from "./basics.js";
import { openDialog } from "./dialog.js";
import { signInForm } from "./sign-in-form.js";

export function explained({ status, message, isTokenEnded }) {
  if (status === 0) return "The agent did not answer. Check what was done before you try again.";
  if (isTokenEnded) return `${message}. Sign in again.`;
  if (message === "Permission denied") return `${message}. Sign in with a token that may do this.`;
  return message;
}

/** For an ApiError, or any view. Call `focusFault` once it has been drawn. */
export function faultNote(fault) {
  if (!fault) return null;
  const props = { key: "fault", role: "alert", tabindex: -1 };
  if (!(fault instanceof ApiError)) return h("div.note.bad.fault", props, fault);
  if (fault.isTokenEnded && session.token) {
    return h("div.note.good", props, "You are signed in again. Try once more.");
  }
  const signIn = button("Sign in, and keep this edit", askForToken, { kind: "small" });
  const text = explained(fault);
  return h(
    "div.note.bad.fault",
    props,
    fault.status === 403 ? inline(text, signIn) : h("pre", text),
  );
}

/** Which also scrolls it into view: on a tall form it may be far from the button. */
export function focusFault(within = document.querySelector("main")) {
  within.querySelector(".fault")?.focus();
}

function askForToken() {
  openDialog("Sign in", "sign-in-again", (dialog) => {
    const kept = h("p.muted", "What you have typed stays as it is.");
    render(dialog, h("div.stack", h("h2", "Sign in"), kept, signInForm({ keepsPage: true })));
  });
}

onSessionChange(() => document.querySelector("dialog.sign-in-again")?.close());
