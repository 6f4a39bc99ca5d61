// Allocations as a list, wherever they are shown.

import { sum } from "../core/format.js";
import { to } from "../core/links.js";
import { badge, idLink, inline, jobLink, link, muted, when } from "./basics.js";
import { List, statusesIn } from "./list.js";
import { table } from "./table.js";

const STATUSES = ["pending", "running", "unknown", "complete", "failed", "lost"];

/** Newest first. */
export function allocationList(page, route, query, size) {
  const searched = ["Name", "ID", "NodeName"];
  const statuses = statusesIn("ClientStatus", STATUSES);
  return new List(page, { route, query: { ...query, reverse: true }, size, searched, statuses });
}

export function allocationTable(allocations, { withJob, withNode = true } = {}) {
  return table(allocations, {
    ID: (each) => idLink(to.allocation(each.ID), each.ID),
    Job: withJob && ((each) => jobLink(each.JobID, each.Namespace)),
    Namespace: withJob && ((each) => each.Namespace),
    Copy: (each) => each.Name.slice(each.JobID.length + 1),
    Status: allocationBadges,
    Node: withNode && ((each) => link(to.node(each.NodeID), each.NodeName)),
    "Version.number": (each) => each.JobVersion,
    "Restarts.number": (each) => restarts(each) || muted(0),
    Created: (each) => when(each.CreateTime),
    ".end": (each) => link(to.logs(each.ID), "Logs"),
  });
}

export function allocationBadges({ ClientStatus, DesiredStatus, DeploymentStatus }) {
  const isAlive = ["pending", "running", "unknown"].includes(ClientStatus);
  return inline(
    badge(ClientStatus),
    isAlive && DesiredStatus !== "run" && badge("stopping"),
    isAlive && DeploymentStatus?.Canary && badge("canary"),
    isAlive && DeploymentStatus?.Healthy === false && badge("unhealthy"),
  );
}

function restarts({ TaskStates }) {
  return sum(Object.values(TaskStates ?? {}).map((task) => task.Restarts));
}
