// Signing in and out.

import { session, signOut } from "../core/session.js";
import { button, card, code, facts, heading, when } from "../parts/basics.js";
import { signInForm } from "../parts/sign-in-form.js";
import { empty } from "../parts/states.js";
import { toast } from "../parts/toast.js";

export function signInPage(page) {
  page.show(() => {
    if (!session.aclEnabled) {
      const advice = ["Whoever can connect may do anything. The agent's ", code("acl"), " block"];
      return empty("Access control is off", [...advice, " turns it on."]);
    }
    const hasToken = session.token || session.isRejected;
    return [
      heading({ title: "Your token", actions: hasToken && button("Sign out", leave) }),
      session.token && card({}, details(session.token)),
      card({ title: session.token ? "Use another token" : "Sign in" }, signInForm()),
    ];
  });
}

function leave() {
  signOut();
  toast("Signed out");
}

function details(token) {
  return facts({
    Name: token.Name,
    "Accessor ID": code(token.AccessorID),
    Type: token.Type,
    Policies: token.Policies?.join(", "),
    Roles: token.Roles?.map((role) => role.Name || role.ID).join(", "),
    Expires: token.ExpirationTime ? when(token.ExpirationTime) : "never",
  });
}
