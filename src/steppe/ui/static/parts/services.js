// The services of a job or an allocation: where they listen, and what their checks say.

import { ApiError, get, path, settled } from "../core/api.js";
import { h } from "../core/dom.js";
import { hostAndPort } from "../core/format.js";
import { to } from "../core/links.js";
import { badge, card, code, idLink, inline, link, muted, when } from "./basics.js";
import { table } from "./table.js";

export const INSTANCE_TONES = { passing: "good", critical: "bad", unknown: "warn" };
const CHECK_STATES = {
  failure: ["failing", "bad"],
  pending: ["pending", "busy"],
  success: ["passing", "good"],
};

/** Those of the groups and of their tasks. */
export function declaredServices(groups) {
  return groups.flatMap((group) =>
    [group, ...group.Tasks]
      .flatMap((each) => each.Services ?? [])
      .map((service) => ({ ...service, Group: group.Name })),
  );
}

/** Nothing says which protocol a port speaks, so the link tries HTTP. */
export function addressLink(host, port) {
  if (!port) return host ? code(host) : muted("no port");
  const address = hostAndPort(host, port);
  return webLink(`http://${address}/`, address);
}

/** A link only if the address is a well-formed one of the web, with no wildcard. */
function webLink(address, text = address) {
  const url = URL.parse(address);
  const isWeb = ["http:", "https:"].includes(url?.protocol) && !url.username;
  if (!isWeb || address.includes("*")) return code(text);
  return h("a.id", { href: url.href, target: "_blank", rel: "noreferrer" }, text);
}

/** Consul keeps its own instances, so their addresses are taken from the allocations' ports. */
export function consulInstances(declared, allocations) {
  const instance = (service, allocation) => {
    const ports = allocation.AllocatedResources?.Shared.Ports ?? [];
    const port = ports.find((each) => each.Label === service.PortLabel);
    return {
      ID: `${allocation.ID} ${service.TaskName} ${service.Name} ${service.PortLabel}`,
      ServiceName: service.Name,
      AllocID: allocation.ID,
      Address: port?.HostIP,
      Port: port?.Value,
      Tags: service.Tags,
    };
  };
  return declared
    .filter((service) => service.Provider === "consul")
    .flatMap((service) =>
      allocations
        .filter((each) => each.TaskGroup === service.Group && each.ClientStatus === "running")
        .map((each) => instance(service, each)),
    );
}

export function servicesCard(declared, instances, { proxies, withAllocation, isPartial }) {
  if (declared.length === 0) return null;
  const health = ({ Health }) =>
    Health ? badge(Health, INSTANCE_TONES[Health]) : muted("in Consul");
  const columns = {
    "Health.tight": health,
    "Service.name": ({ Health, ServiceName, Namespace }) =>
      Health ? link(to.service(ServiceName, Namespace), ServiceName) : ServiceName,
    Address: (each) => addressLink(each.Address, each.Port),
    Allocation: withAllocation && ((each) => idLink(to.allocation(each.AllocID), each.AllocID)),
    "Tags.optional": (each) => each.Tags?.join(", ") || muted("–"),
  };
  const names = [...new Set(declared.map((each) => each.Name))].join(", ");
  const routes = declared.flatMap(({ Ingress }) => (Ingress ? routeLink(Ingress, proxies) : []));
  return card(
    { title: "Services", actions: isPartial && muted("Only some instances, the unwell first") },
    routes.length > 0 && h("p.inline", muted("Through the ingress:"), routes),
    instances.length > 0
      ? table(instances, columns)
      : h("p.muted", `No instance of ${names} runs.`),
  );
}

/** With the proxies' port, if they agree on one that is not the usual. */
export function routeLink({ Host, Path, HTTPS }, proxies) {
  const ports = new Set(proxies.map((each) => (HTTPS ? each.HTTPSPort : each.HTTPPort)));
  ports.delete(0);
  const [port] = ports;
  const isPlain = ports.size !== 1 || port === (HTTPS ? 443 : 80);
  return webLink(`${HTTPS ? "https" : "http"}://${Host}${isPlain ? "" : `:${port}`}${Path}`);
}

/** Gives the ingress's proxies, for their ports. They are read once, and hold up no page. */
export function ingressProxies(page) {
  let proxies = null;
  const read = async (namespace) => {
    proxies = [];
    proxies = (await settled(get("ingress/status", { namespace }))).Proxies ?? [];
    page.redraw();
  };
  return (declared, namespace) => {
    if (!proxies && declared.some((each) => each.Ingress)) read(namespace);
    return proxies;
  };
}

/** Checks' results, which only the nodes have. A slow node holds up nothing but these. */
export class Checks {
  #page;
  #ids = [];
  #answers = [];
  #isFollowed = false;

  constructor(page) {
    this.#page = page;
  }

  /** Follow these allocations from now on. */
  of(declared, ids) {
    this.#ids = declared.some((each) => each.Checks?.length) ? ids : [];
    if (this.#isFollowed || this.#ids.length === 0) return;
    this.#isFollowed = true;
    const ask = async (id) => [id, await settled(get(path`allocation/${id}/checks`))];
    const load = () => Promise.all(this.#ids.map(ask));
    this.#page.follow({ load }, (answers) => (this.#answers = answers));
  }

  view({ withAllocation } = {}) {
    const answers = this.#answers.filter(([id]) => this.#ids.includes(id));
    const silent = answers.filter(([, answer]) => answer instanceof ApiError);
    const order = Object.keys(CHECK_STATES);
    const results = answers
      .filter((each) => !silent.includes(each))
      .flatMap(([AllocID, answer]) => Object.values(answer).map((each) => ({ ...each, AllocID })))
      .sort((one, other) => order.indexOf(one.Status) - order.indexOf(other.Status));
    if (results.length + silent.length === 0) return null;
    const columns = {
      "Result.tight": (each) => badge(...CHECK_STATES[each.Status]),
      "Check.subject": (each) => [inline(each.Check, muted(`of ${each.Service}`)), output(each)],
      "Allocation.tight.optional":
        withAllocation && ((each) => idLink(to.allocation(each.AllocID), each.AllocID)),
      "Ran.tight.optional": (each) => when(each.Timestamp * 1e9),
    };
    const unknown = ([id, error]) =>
      h(
        "p.muted",
        "The checks of ",
        idLink(to.allocation(id), id),
        ` are unknown: ${error.message}`,
      );
    return card(
      { title: "Checks" },
      silent.map(unknown),
      results.length > 0 && table(results, columns, (each) => `${each.AllocID} ${each.ID}`),
    );
  }
}

function output({ StatusCode, Output }) {
  const text = [StatusCode > 0 && `HTTP ${StatusCode}`, Output.trim()].filter(Boolean).join(": ");
  return text && h("pre.output", text);
}
