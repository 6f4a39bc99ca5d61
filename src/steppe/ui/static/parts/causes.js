// What is wrong with a job, and what it waits for, from its explanation and its health.

import { h } from "../core/dom.js";
import { to } from "../core/links.js";
import { card, idLink, muted, note, sentences } from "./basics.js";
import { HEALTHS } from "./health.js";

const TITLES = { bad: "What is wrong", warn: "What needs attention", busy: "Waiting" };

/** The health's own cause is shown where there is no explanation, or that is silent. */
export function causes(explanation, { Health, Cause }) {
  const { Causes = [], Waiting = [] } = explanation ?? {};
  const tone = HEALTHS[Health];
  const rest = Waiting.length > 0 ? Waiting : Causes.length === 0 && Cause ? [Cause] : [];
  if (Causes.length + rest.length === 0) return false;
  const held = rest.length > 0 && note(tone === "good" ? "quiet" : tone, sentences(rest));
  const title = TITLES[tone] ?? "State";
  return card({ title, key: "causes" }, h("div.stack", Causes.map(cause), held));
}

function cause({ Summary, IsWait, AllocID, AllocName, NodeName, Others, Output }) {
  const where = ` ${AllocName} on ${NodeName}${Others ? `, and ${Others} more` : ""}`;
  return note(
    IsWait ? "busy" : "bad",
    h("p", Summary),
    AllocID !== "" && h("p", idLink(to.allocation(AllocID), AllocID), muted(where)),
    Output.length > 0 && h("pre.output", Output.join("\n")),
  );
}
