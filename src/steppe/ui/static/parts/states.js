// What stands in for content that is empty, loading, denied or out of reach. Each says what to do.

import { ApiError } from "../core/api.js";
import { h } from "../core/dom.js";
import { session } from "../core/session.js";
import { code, linkButton } from "./basics.js";
import { signInForm } from "./sign-in-form.js";

export function empty(title, advice, ...actions) {
  return h("div.state", { key: title }, h("h2", title), h("p", advice), actions);
}

/** For a list from which the servers leave out what the token may not see. */
export function emptyList(title, advice, ...actions) {
  if (!session.aclEnabled || session.token?.Type === "management") {
    return empty(title, advice, ...actions);
  }
  return empty("None that your token may see", "Another token may show more.", ...actions);
}

export function editHidden() {
  const cause = session.token
    ? "This token may not see what"
    : "You were signed out while something";
  const text = `${cause} was being edited here. The edit is kept: sign in to go on with it.`;
  return empty("Sign in", text, signInForm({ keepsPage: true }));
}

export function loading() {
  const advice = "If this takes long, check that the agent is running.";
  return h("div.state.loading", { key: "loading" }, h("h2", "Loading…"), h("p", advice));
}

export function noSuchPage() {
  return empty("No such page", "Check the address, or press / to search.", backToJobs());
}

export function signInFirst() {
  if (session.token) return denied("This token has no policy that grants anything");
  const cause = session.isRejected
    ? "Your token has expired or was deleted."
    : "This cluster has access control turned on.";
  return empty("Sign in", `${cause} Give a token to go on.`, signInForm());
}

export function problem({ status, message, isOutage }) {
  const cause = asSentence(message);
  if (isOutage) return empty("Disconnected", [cause, " ", whileDisconnected()]);
  if (status === 403)
    return session.hasRights && !session.isRejected ? denied(message) : signInFirst();
  if (status === 300) return empty("Which one?", `${cause} Give more of it, or press / to search.`);
  if (status === 404) {
    const advice = "It may have been purged or collected. Check the address, or press / to search.";
    return empty("Not found", `${cause} ${advice}`, backToJobs());
  }
  return empty("The agent refused this request", `${cause} Check the address and the agent's log.`);
}

/** The view of a part that was read with `settled`. */
export function unlessFailed(result, view) {
  return result instanceof ApiError ? problem(result) : view(result);
}

export function disconnected({ message }) {
  const text = [` ${asSentence(message)} What you see may be out of date. `, whileDisconnected()];
  return h("div.note.warn.banner", { key: "outage", role: "alert" }, h("b", "Disconnected."), text);
}

function whileDisconnected() {
  return ["This page keeps trying: check the agent with ", code("steppe agent-info"), "."];
}

function denied(message) {
  if (!session.aclEnabled) return empty("Access denied", asSentence(message));
  const advice = "Sign in with a token that may read this, or ask for a policy that allows it.";
  const action = linkButton(session.token ? "Use another token" : "Sign in", "/ui/settings/tokens");
  return empty("Access denied", `${asSentence(message)} ${advice}`, action);
}

function backToJobs() {
  return linkButton("Go to the jobs", "/ui/jobs");
}

function asSentence(text) {
  return text.replace(/^./, (first) => first.toUpperCase()).replace(/\.?\s*$/, ".");
}
