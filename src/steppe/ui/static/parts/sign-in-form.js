// The form that takes a token, or sends the browser to an OIDC provider.

import { h } from "../core/dom.js";
import { beginOidc, oidc } from "../core/oidc.js";
import { signIn } from "../core/session.js";
import { button, code, field } from "./basics.js";
import { toast } from "./toast.js";

/** With `keepsPage` a provider is visited in a new tab, since this one holds an edit. */
export function signInForm({ keepsPage } = {}) {
  const secret = { name: "token", type: "password", required: true, autocomplete: "off" };
  const hint = ["Or run ", code("steppe ui"), ". The token stays in this browser."];
  const submit = h("button.button.primary", "Sign in");
  const newTab = { href: "/ui/settings/tokens", target: "_blank" };
  const providers = keepsPage
    ? oidc.methods?.length > 0 && h("a.button", newTab, "Sign in with OIDC, in a new tab")
    : oidc.methods?.map((name) => button(`Sign in with ${name}`, () => begin(name)));
  const byToken = [field("Secret ID", h("input", secret), hint), submit];
  return h("form.sign-in", { onsubmit }, byToken, providers);
}

async function begin(method) {
  try {
    await beginOidc(method);
  } catch (error) {
    const advice = error.message.includes("AllowedRedirectURIs") && `. Add ${oidc.redirectUri}`;
    toast(`The sign-in did not work: ${error.message}${advice || ""}`, "bad");
  }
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
