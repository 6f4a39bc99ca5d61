// The address of each thing's page.

import { path, queryString } from "./api.js";
import { short } from "./format.js";

const escaped = (segments) => segments.split("/").map(encodeURIComponent).join("/");

export const to = {
  job: (id, namespace, tab) => path`/ui/jobs/${id}@${namespace}` + (tab ? `/${tab}` : ""),
  allocation: (id) => path`/ui/allocations/${id}`,
  logs: (id, task) => path`/ui/allocations/${id}/logs` + queryString({ task }),
  file: (id, file = "") => path`/ui/allocations/${id}/fs/` + escaped(file),
  node: (id) => path`/ui/clients/${id}`,
  evaluation: (id) => path`/ui/evaluations/${id}`,
  deployment: (id) => path`/ui/deployments/${id}`,
  variable: (name, namespace) => `/ui/variables/var/${escaped(name)}` + path`@${namespace}`,
  terminal: (id) => path`/ui/allocations/${id}/exec`,
  jobLogs: (id, namespace, { copies = [], group }) =>
    to.job(id, namespace, "logs") + queryString({ copies: copies.map(short).join(","), group }),
  service: (name, namespace) => path`/ui/services/${name}@${namespace}`,
  hostVolume: (id, namespace) => path`/ui/storage/volumes/dynamic-host/${id}@${namespace}`,
  csiVolume: (id, namespace) => path`/ui/storage/volumes/csi/${id}@${namespace}`,
  plugin: (id) => path`/ui/storage/plugins/${id}`,
};

/** The nomad command does not escape all that it prints, so a stray % stays as it is. */
export function decode(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}
