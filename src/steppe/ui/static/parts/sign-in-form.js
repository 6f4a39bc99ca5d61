// The form that takes a token.

import { h } from "../core/dom.js";
import { signIn } from "../core/session.js";
import { code, field } from "./basics.js";
import { toast } from "./toast.js";

export function signInForm() {
  const secret = { name: "token", type: "password", required: true, autocomplete: "off" };
  const hint = ["Or run ", code("nomad ui -authenticate"), ". The token stays in this browser."];
  const submit = h("button.button.primary", "Sign in");
  return h("form.sign-in", { onsubmit }, field("Secret ID", h("input", secret), hint), submit);
}

async function onsubmit(event) {
  event.preventDefault();
  try {
    await signIn(event.target.elements.token.value.trim());
    toast("Signed in");
  } catch (error) {
    toast(error.message, "bad");
  }
}
