// What needs attention: jobs and runs that fail, rollouts that wait, nodes and certificates.

import { ApiError, call, queryString, settled } from "../core/api.js";
import { h } from "../core/dom.js";
import { number, sum, toDate } from "../core/format.js";
import { ALL, session } from "../core/session.js";
import {
  badge,
  card,
  code,
  heading,
  link,
  linkButton,
  muted,
  note,
  when,
} from "../parts/basics.js";
import { HEALTHS, inWords, TOP_LEVEL } from "../parts/health.js";
import { jobTable } from "../parts/job-table.js";
import { empty, emptyList } from "../parts/states.js";
import { table } from "../parts/table.js";
import { nodeTable } from "./nodes.js";

const MOST_ROWS = 10;
const ALWAYS_COUNTED = ["failing", "needs-you", "degraded", "waiting", "healthy"];
const CERTIFICATES = {
  ingress: "Ingress host",
  "agent-cert": "This agent's certificate",
  "agent-ca": "This agent's CA",
  "mesh-ca": "The mesh's CA",
};

const anyOf = (...healths) => healths.map((each) => `Health == "${each}"`).join(" or ");
const jobs = (title, filter, more, order = { sort: "health" }) => ({
  title,
  subject: "jobs",
  route: "jobs/health",
  query: { filter, ...order },
  draw: (rows) => jobTable(rows, { isBrief: true }),
  more: `/ui/jobs${queryString(more)}`,
});
const SECTIONS = [
  jobs("Failing or degraded", `(${TOP_LEVEL}) and (${anyOf("failing", "degraded")})`, {
    sort: "health",
  }),
  jobs("Rollouts that need you", anyOf("needs-you"), { health: "needs-you" }),
  {
    title: "Nodes that are down or full",
    subject: "nodes",
    route: "nodes/health",
    query: { filter: anyOf("down", "disconnected", "full"), sort: "health" },
    draw: (rows) => nodeTable(rows, { isBrief: true }),
    more: "/ui/clients?sort=health",
  },
  {
    title: "Certificates near their end",
    subject: "certificates",
    route: "certificates/expiring",
    draw: certificateTable,
  },
  // Batch work is meant to wait its turn.
  jobs("Services that wait", `Health == "waiting" and Type != "batch"`, { health: "waiting" }),
  jobs(
    "Failed runs",
    `Health == "failing" and not (${TOP_LEVEL})`,
    { health: "failing", search: "/", sort: "newest" },
    { sort: "submitted", reverse: true },
  ),
];

export async function homePage(page) {
  const { namespace } = session;
  const closed = new Set(); // the subjects that the token may not see
  const ask = async ({ subject, route, query }) => {
    if (closed.has(subject)) return null;
    const asked = { namespace, per_page: MOST_ROWS, ...query };
    const answer = await settled(call("GET", route, { query: asked }));
    if (!(answer instanceof ApiError)) return answer;
    if (answer.status !== 403 || answer.isTokenEnded) throw answer;
    closed.add(subject);
    return null;
  };
  const counting = { route: "jobs/health/counts", query: { namespace, filter: TOP_LEVEL } };
  const mayCount = await page.load(() => ask({ subject: "jobs", ...counting }));
  const load = async (counts) => ({ counts, answers: await Promise.all(SECTIONS.map(ask)) });
  page.live({ watch: mayCount && (() => counting), load }, ({ counts, answers }) => {
    const cards = SECTIONS.map((each, at) => section(each, answers[at])).filter(Boolean);
    const run = linkButton("Run a job", "/ui/jobs/run", { kind: "primary", keys: "r" });
    return [
      heading({ title: "Home", actions: run }),
      counts?.warning && note("bad", `Nothing is scheduled or stopped: ${counts.warning}`),
      counts && tiles(counts.body),
      cards.length > 0 ? cards : card({ key: "calm" }, calm(counts?.body)),
      scope(closed),
    ];
  });
}

function tiles(counts) {
  const tile = ([health, tone]) =>
    (counts[health] > 0 || ALWAYS_COUNTED.includes(health)) &&
    h(
      "a",
      { key: health, href: `/ui/jobs?health=${health}`, class: counts[health] ? tone : "quiet" },
      h("b", number(counts[health])),
      " ",
      inWords(health),
    );
  return h("nav.tiles", { "aria-label": "Jobs by health" }, Object.entries(HEALTHS).map(tile));
}

function section({ title, draw, more }, answer) {
  if (!answer?.body.length) return null;
  return card(
    { title, actions: answer.nextToken && link(more, "There are more") },
    draw(answer.body),
  );
}

function calm(counts) {
  if (counts && sum(Object.values(counts)) === 0) {
    const advice = ["Write one in the editor, or use ", code("steppe job run FILE"), "."];
    return emptyList("No jobs yet", advice, linkButton("Open the editor", "/ui/jobs/run"));
  }
  const advice = "Whatever fails, or waits for you, appears here as it happens.";
  return empty("Nothing needs attention", advice);
}

/** What this page cannot speak for. */
function scope(closed) {
  const limits = [
    session.namespace !== ALL && `Only the jobs of namespace ${session.namespace} are shown.`,
    closed.size > 0 && `Your token may not see ${[...closed].sort().join(" or ")}.`,
  ].filter(Boolean);
  return limits.length > 0 && h("p.muted", limits.join(" "));
}

function certificateTable(certificates) {
  const state = ({ ExpiresAt }) => {
    if (!ExpiresAt) return badge("missing", "bad");
    return toDate(ExpiresAt) < Date.now() ? badge("expired", "bad") : badge("expiring", "warn");
  };
  const columns = {
    "State.tight": state,
    "Name.subject": ({ Name, Problem }) => [Name, Problem && h("p.cause", Problem)],
    Ends: (each) => when(each.ExpiresAt),
    Kind: (each) => CERTIFICATES[each.Kind],
    "Namespace.optional": (each) => each.Namespace || muted("–"),
  };
  return table(certificates, columns, (each) => `${each.Kind} ${each.Name}`);
}
