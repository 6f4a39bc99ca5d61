// Which job an address names. The nomad command prints IDs unescaped, and often without their
// namespace, so "a/b@c/versions" has several readings. The jobs that exist decide among them.

import { ApiError, get, settled } from "../../core/api.js";
import { decode } from "../../core/links.js";
import { homeNamespace, session } from "../../core/session.js";

export async function findJob(page, tabs) {
  const prefix = "/ui/jobs/";
  const written = location.pathname.slice(prefix.length).replace(/\/$/, "");
  const [, id, namespace, tab] = /^([^/@]+)@([^/@]+)(?:\/([^/@]+))?$/.exec(written) ?? [];
  if (session.namespaces.includes(namespace)) return { id: decode(id), namespace, tab };

  const whole = location.href.slice(location.origin.length + prefix.length); // an ID may hold ? or #
  const candidates = [...readings(written, tabs), ...readings(whole, tabs)];
  const query = { namespace: "*", prefix: decode(written.split(/[/@]/)[0]) };
  const found = await settled(get("jobs", query));
  if (found.isOutage) throw found;
  const preferred = page.query.get("namespace") ?? homeNamespace();
  const jobs = found instanceof ApiError ? [] : found;
  jobs.sort((one, other) => (other.Namespace === preferred) - (one.Namespace === preferred));
  for (const reading of candidates) {
    const fits = (job) =>
      job.ID === reading.id && job.Namespace === (reading.namespace ?? job.Namespace);
    const job = jobs.find(fits);
    if (job) return { ...reading, namespace: job.Namespace };
  }
  const likeliest = candidates.find((each) => each.tab) ?? candidates[0];
  return { ...likeliest, namespace: likeliest.namespace ?? preferred };
}

function* readings(text, tabs) {
  const [, before, last] = /^(.+)\/([^/]+)$/.exec(text) ?? [];
  const splits = [[text], ...(tabs.includes(last) ? [[before, last]] : [])];
  for (const [name, tab] of splits) {
    const [, id, namespace] = /^(.+)@([\w-]+)$/.exec(name) ?? [];
    if (namespace) yield { id: decode(id), namespace, tab };
    yield { id: decode(name), tab };
  }
}
