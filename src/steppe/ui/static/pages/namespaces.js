// Namespaces and node pools.

import { path, queryString } from "../core/api.js";
import { link, muted } from "../parts/basics.js";
import { description, fixedName } from "../parts/record-pages.js";

const ALGORITHMS = [["", "As the cluster is set"], "binpack", "spread"];

const named = {
  idOf: (record) => record.Name,
  nameOf: (record) => record.Name,
  searched: ["Name", "Description"],
  nothing: "Make one with the button above.",
};

export const NAMESPACES = {
  ...named,
  noun: "namespace",
  title: "Namespaces",
  address: "/ui/namespaces",
  listRoute: "namespaces",
  route: (name) => path`namespace/${name}`,
  columns: {
    "Description.prose": (each) => each.Description,
    Quota: (each) => each.Quota || muted("none"),
    "Metadata.prose": metadata,
    ".end": (each) => link(`/ui/jobs${queryString({ namespace: each.Name })}`, "Jobs"),
  },
  valuesOf: ({ Name = "", Description = "", Quota = "" }) => ({ Name, Description, Quota }),
  bodyOf: ({ Name, Description, Quota }, record) => ({
    ...record,
    Name: Name.trim(),
    Description,
    Quota: Quota.trim(),
  }),
  fields: (form, record) => [
    fixedName(form, record),
    description(form),
    form.input("Quota", "Quota", { hint: "The name of a quota, or nothing for no limit." }),
  ],
  loss: () =>
    "Its dead jobs, their runs and logs, and its intentions are deleted with it. The agent " +
    "refuses while it has other jobs, variables or volumes.",
};

export const POOLS = {
  ...named,
  noun: "node pool",
  title: "Node pools",
  address: "/ui/pools",
  listRoute: "node/pools",
  route: (name) => path`node/pool/${name}`,
  isFixed: ({ Name }) => Name === "all" || Name === "default",
  columns: {
    "Description.prose": (each) => each.Description,
    Algorithm: (each) => each.SchedulerConfiguration?.SchedulerAlgorithm || muted("the cluster's"),
    "Metadata.prose": metadata,
    ".end": ({ Name }) =>
      link(`/ui/topology${queryString({ pool: Name !== "all" && Name })}`, "Capacity"),
  },
  valuesOf: ({ Name = "", Description = "", SchedulerConfiguration }) => ({
    Name,
    Description,
    Algorithm: SchedulerConfiguration?.SchedulerAlgorithm ?? "",
  }),
  bodyOf: ({ Name, Description, Algorithm }, { SchedulerConfiguration: settings, ...record }) => ({
    ...record,
    Name: Name.trim(),
    Description,
    SchedulerConfiguration:
      settings || Algorithm ? { ...settings, SchedulerAlgorithm: Algorithm } : null,
  }),
  fields: (form, record) => [
    fixedName(form, record),
    description(form),
    form.select("Algorithm", "Scheduler algorithm", ALGORITHMS),
  ],
  loss: () => "The agent refuses this while nodes or jobs are in the pool.",
};

function metadata({ Meta }) {
  const pairs = Object.entries(Meta ?? {}).map(([key, value]) => `${key}=${value}`);
  return pairs.join(", ") || muted("–");
}
