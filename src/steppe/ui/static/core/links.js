// The address of each thing's page.

import { path, queryString } from "./api.js";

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
};

/** The nomad command does not escape all that it prints, so a stray % stays as it is. */
export function decode(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}
