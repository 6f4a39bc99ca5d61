// Allocations as a list, wherever they are shown.

import { sum } from "../core/format.js";
import { to } from "../core/links.js";
import { badge, idLink, inline, jobLink, link, muted, when } from "./basics.js";
import { List, statusesIn } from "./list.js";
import { table } from "./table.js";

const STATUSES = ["pending", "running", "unknown", "complete", "failed", "lost"];
const NOT_READY =
  'Condition == "failing" and (ClientStatus == "running" or ClientStatus == "pending")';

/** Newest first. */
export function allocationList(page, route, query, size) {
  const searched = ["Name", "ID", "NodeName"];
  const statuses = { "not ready": NOT_READY, ...statusesIn("ClientStatus", STATUSES) };
  return new List(page, { route, query: { ...query, reverse: true }, size, searched, statuses });
}

export function allocationTable(allocations, { withJob, withNode = true } = {}) {
  return table(allocations, {
    ID: (each) => idLink(to.allocation(each.ID), each.ID),
    Status: allocationBadges,
    Job: withJob && ((each) => jobLink(each.JobID, each.Namespace)),
    "Namespace.optional": withJob && ((each) => each.Namespace),
    Copy: (each) => each.Name.slice(each.JobID.length + 1),
    "Node.tight": withNode && ((each) => link(to.node(each.NodeID), each.NodeName)),
    "Version.number.optional": (each) => each.JobVersion,
    "Restarts.number": (each) => restarts(each) || muted(0),
    "Created.tight": (each) => when(each.CreateTime),
    ".end": (each) => link(to.logs(each.ID), "Logs"),
  });
}

export function allocationBadges(allocation) {
  const { ClientStatus, DesiredStatus, DeploymentStatus } = allocation;
  const isAlive = ["pending", "running", "unknown"].includes(ClientStatus);
  const trouble = DesiredStatus === "run" && troubleOf(allocation);
  return inline(
    trouble && ClientStatus === "running" ? badge(ClientStatus, "quiet") : badge(ClientStatus),
    trouble,
    isAlive && DesiredStatus !== "run" && badge("stopping"),
    isAlive && DeploymentStatus?.Canary && badge("canary"),
  );
}

/** Its condition is "failing" also while it starts, before it has had a chance to work. */
function troubleOf(allocation) {
  const { ClientStatus, Condition, DeploymentStatus } = allocation;
  if (!["pending", "running"].includes(ClientStatus)) return null;
  if (DeploymentStatus?.Healthy === false) return badge("unhealthy");
  if (Condition !== "failing") return null;
  if (DeploymentStatus?.Healthy || restarts(allocation) > 0) return badge("failing");
  return ClientStatus === "running" && badge("not ready", "busy");
}

function restarts({ TaskStates }) {
  return sum(Object.values(TaskStates ?? {}).map((task) => task.Restarts));
}
