// The finished runs of a batch job or of its children. They outlive garbage collection.

import { bytes, NANOSECONDS, short } from "../../core/format.js";
import { to } from "../../core/links.js";
import { badge, button, card, code, link, muted, when } from "../../parts/basics.js";
import { List, statusesIn } from "../../parts/list.js";
import { empty } from "../../parts/states.js";
import { table } from "../../parts/table.js";
import { outputsOf } from "./workflow.js";

const MOST_LINKED = 40; // allocations in the address of a run's logs
const MOST_ATTEMPTS = 100;

export function runsTab(page, { id, namespace, route }) {
  const list = new List(page, {
    route: `${route}/runs`,
    query: { namespace, reverse: true },
    size: 25,
    searched: ["JobID", "NodeName"],
    statuses: statusesIn("Outcome", ["succeeded", "failed", "stopped", "skipped"]),
  });
  const keyOf = (run) => `${run.CreateIndex} ${run.JobID}`;
  const logsOf = (attempts) => {
    const copies = attempts.slice(0, MOST_LINKED).map((each) => each.AllocID);
    return copies.length > 0 && link(to.jobLogs(id, namespace, { copies }), "Logs");
  };
  const choose = (key) => {
    page.setQuery("run", key);
    page.redraw();
    document.querySelector("[aria-label='Close the details']")?.focus();
  };
  const columns = {
    "Run.name": (run) => nameOf(run, id),
    ...RESULT,
    ".tight": (run) => button("Show", () => choose(keyOf(run)), { kind: "small" }),
    ".end": (run) => logsOf(failuresFirst(run)),
  };
  const details = (run) => {
    const props = { kind: "small", "aria-label": "Close the details" };
    const actions = button("Close", () => choose(""), props);
    const attempts = failuresFirst(run);
    const ofAttempts = {
      Allocation: (each) => [each.Name.slice(run.JobID.length + 1), " ", code(short(each.AllocID))],
      ...RESULT,
      Node: (each) => link(to.node(each.NodeID), each.NodeName),
      ".end": (each) => logsOf([each]),
    };
    const idOf = (attempt) => attempt.AllocID;
    const part = attempts.length > MOST_ATTEMPTS && `${MOST_ATTEMPTS} of ${attempts.length}`;
    return card(
      { title: `Run ${nameOf(run, id)}`, actions: [part && muted(`${part} allocations`), actions] },
      table(Object.entries(run.Steps ?? {}), STEPS, ([name]) => name),
      attempts.length > 0 && table(attempts.slice(0, MOST_ATTEMPTS), ofAttempts, idOf),
    );
  };
  const view = (answer) => {
    const chosen = answer.body.find((run) => keyOf(run) === page.query.get("run"));
    const nothing = empty("No run has finished", "A run is listed here once its last task ends.");
    const draw = (runs) => table(runs, columns, keyOf);
    return [chosen && details(chosen), card({ key: "runs" }, list.view(answer, draw, nothing))];
  };
  return { watch: list.watch, view };
}

// What a run and an attempt both have.
const RESULT = {
  Outcome: (each) => badge(each.Outcome),
  "Exit code.number": (each) => each.ExitCode ?? muted("–"),
  Ended: (each) => when(each.EndTime),
  "Took.number": ({ StartTime, EndTime }) => (StartTime ? span(EndTime - StartTime) : muted("–")),
  "Peak memory.number": (each) => (each.PeakMemoryBytes ? bytes(each.PeakMemoryBytes) : muted("–")),
  Node: (each) => each.NodeName || muted("–"),
};

const STEPS = {
  "Step.name": ([name]) => name,
  Outcome: ([, step]) => badge(step.Outcome),
  "Reason.prose": ([, step]) => step.Reason || muted("–"),
  "Outputs.prose": ([, step]) => outputsOf(step),
};

function nameOf(run, id) {
  return run.JobID === id ? `version ${run.JobVersion}` : run.JobID.slice(id.length + 1);
}

function failuresFirst({ Attempts }) {
  const hasFailed = (attempt) => attempt.Outcome === "failed";
  return (Attempts ?? []).toSorted((one, other) => hasFailed(other) - hasFailed(one));
}

function span(nanoseconds) {
  const seconds = nanoseconds / NANOSECONDS;
  if (seconds < 60) return `${seconds.toFixed(1)}s`;
  const minutes = Math.floor(seconds / 60);
  if (minutes < 60) return `${minutes}m ${Math.floor(seconds % 60)}s`;
  return `${Math.floor(minutes / 60)}h ${minutes % 60}m`;
}
