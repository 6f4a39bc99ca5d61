// Requests a second, from the counters of the ingress's proxies and of the mesh's.

import { get } from "../core/api.js";
import { Rates, Samples } from "../core/samples.js";
import { session } from "../core/session.js";
import { charts } from "./chart.js";

export function perSecond(rate) {
  return `${rate.toLocaleString("en", { maximumFractionDigits: rate < 100 ? 1 : 0 })}/s`;
}

export class IngressTraffic extends Samples {
  #requests;

  /** `isCounted` chooses among the routes. `read` gives the ingress's status. */
  constructor(page, read, isCounted = () => true) {
    const [requests, errors] = [new Rates(), new Rates()];
    super(page, `ingress ${session.namespace}`, async () => {
      const status = await read();
      const routes = new Set(status.Routes.filter(isCounted).map(nameOf));
      const counters = (field) =>
        status.Proxies.flatMap(({ NodeID, Traffic }) =>
          (Traffic ?? [])
            .filter((each) => routes.has(nameOf(each)))
            .map((each) => [`${NodeID} ${nameOf(each)}`, each[field]]),
        );
      requests.read(counters("Requests"));
      errors.read(counters("Errors"));
      return { requests: requests.total(), errors: errors.total(), routes: routes.size };
    });
    this.#requests = requests;
  }

  rateOf(route) {
    return this.#requests.total((key) => key.slice(key.indexOf(" ") + 1) === nameOf(route));
  }

  /** Nothing, unless there is a route. */
  view() {
    if (!this.latest || this.latest.routes === 0) return null;
    return charts("Requests through the ingress", this, [
      { title: "Requests through the ingress", name: "requests", unit: perSecond },
      { title: "Answers with a 5xx status", name: "errors", unit: perSecond, tone: "bad" },
    ]);
  }
}

/** The calls to one service, as the proxies of its callers count them. */
export class MeshTraffic extends Samples {
  constructor(page, name, namespace) {
    const rates = new Rates();
    const isOurs = ({ Destination }) =>
      Destination.Name === name && Destination.Namespace === namespace;
    super(page, `mesh ${name}`, async () => {
      const proxies = await get("mesh/status", { namespace: "*", upstream: name });
      const counters = proxies.flatMap(({ AllocID, Task, Upstreams }) =>
        (Upstreams ?? [])
          .filter((each) => isOurs(each) && Number.isInteger(each.Requests))
          .map((each) => [`${AllocID} ${Task} ${each.Address}`, each.Requests]),
      );
      rates.read(counters);
      return { requests: rates.total(), callers: counters.length };
    });
    this.title = `Requests to ${name} through the mesh`;
  }

  /** Nothing, unless a proxy calls it. */
  view() {
    if (!this.latest || this.latest.callers === 0) return null;
    return charts(this.title, this, [{ title: this.title, name: "requests", unit: perSecond }]);
  }
}

function nameOf({ Host, Path }) {
  return Host + Path;
}
