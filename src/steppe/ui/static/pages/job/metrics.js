// What a job's running copies use, the requests that it gets, and how it has been scaled.

import { ApiError, get, path, settled } from "../../core/api.js";
import { h } from "../../core/dom.js";
import { bytes, counted, megahertz, MIB, sum } from "../../core/format.js";
import { to } from "../../core/links.js";
import { bar, card, idLink, link, muted, when } from "../../parts/basics.js";
import { Usage } from "../../parts/chart.js";
import { declaredServices } from "../../parts/services.js";
import { empty } from "../../parts/states.js";
import { table } from "../../parts/table.js";
import { IngressTraffic, MeshTraffic } from "../../parts/traffic.js";

const MOST_MEASURED = 20;
const AT_ONCE = 2; // a browser has six connections to a host, for all its tabs
const MOST_EVENTS = 10;

export function metricsTab(page, { id, namespace, route }) {
  let [copies, measured, usage, traffic] = [[], new Map()];
  const measure = async () => {
    measured = await measureAll(copies, measured);
    const results = [...measured.values()];
    const answers = results.filter((each) => !(each instanceof ApiError));
    if (answers.length === 0 && results.length > 0) throw results[0];
    const total = (name) => sum(answers.map((each) => each[name]));
    return answers.length > 0 ? { cpu: total("cpu"), memory: total("memory") } : null;
  };
  const load = (answer, job) => {
    copies = answer.body;
    usage ??= new Usage(page, measure);
    traffic ??= trafficOf(page, job);
    return settled(get(`${route}/scale`, { namespace }));
  };
  const view = ({ nextToken }, job, scaling) => {
    const answered = copies.filter((each) => measured.get(each.ID)?.memory >= 0);
    const limit = (name) => sum(answered.map((each) => measured.get(each.ID).reserved[name]));
    const scope = `The charts add up the ${counted(answered.length, "allocation")} that answered.`;
    const more = nextToken && ` Only the newest ${MOST_MEASURED} are measured.`;
    return [
      copies.length > 0 && usage.view({ cpu: limit("cpu"), memory: limit("memory") }),
      traffic.map((each) => each.view()),
      card(
        { title: "Running allocations", actions: answered.length > 0 && muted(scope, more) },
        copies.length > 0
          ? table(copies, columnsOf(id, measured))
          : empty("Nothing runs", "Only a running allocation can be measured."),
      ),
      !(scaling instanceof ApiError) && scalingEvents(scaling),
    ];
  };
  const filter = 'ClientStatus == "running"';
  const query = { namespace, filter, per_page: MOST_MEASURED, reverse: true };
  return { watch: () => ({ route: `${route}/allocations`, query }), load, view };
}

function trafficOf(page, { ID, Namespace: namespace, TaskGroups }) {
  const services = declaredServices(TaskGroups);
  const inMesh = services.filter((each) => each.Provider === "nomad" && each.Connect);
  const status = () => get("ingress/status", { namespace });
  return [
    services.some((each) => each.Ingress) &&
      new IngressTraffic(page, status, (route) => route.JobID === ID),
    ...inMesh.map((each) => new MeshTraffic(page, each.Name, namespace)),
  ].filter(Boolean);
}

/** The use of each allocation, or its ApiError, by ID. */
async function measureAll(copies, earlier) {
  const [waiting, results] = [[...copies], new Map()];
  const work = async () => {
    while (waiting.length > 0) {
      const { ID } = waiting.pop();
      results.set(ID, await settled(measureOne(ID, earlier.get(ID)?.reserved)));
    }
  };
  await Promise.all(Array.from({ length: AT_ONCE }, work));
  return results;
}

async function measureOne(id, reserved) {
  const { CpuStats, MemoryStats } = (await get(path`client/allocation/${id}/stats`)).ResourceUsage;
  if (!reserved) {
    const { Resources } = await get(path`allocation/${id}`);
    reserved = { cpu: Resources.CPU, memory: Resources.MemoryMB * MIB };
  }
  return { cpu: CpuStats.TotalTicks, memory: MemoryStats.RSS || MemoryStats.Usage, reserved };
}

function columnsOf(id, measured) {
  const meter = (name, unit) => (copy) => {
    const result = measured.get(copy.ID);
    if (!result) return muted("Not measured yet");
    if (result instanceof ApiError) return muted(`Not measured: ${result.message}`);
    const [used, whole] = [result[name], result.reserved[name]];
    const label = `${unit(used)} of ${unit(whole)}`;
    const part = [used > 0.9 * whole ? "warn" : "busy", Math.min(used, whole)];
    return h("div.metered", bar([part], whole, label), label);
  };
  return {
    "Copy.name": (copy) => copy.Name.slice(id.length + 1),
    ID: (copy) => idLink(to.allocation(copy.ID), copy.ID),
    Node: (copy) => link(to.node(copy.NodeID), copy.NodeName),
    "CPU.third": meter("cpu", megahertz),
    "Memory.third": meter("memory", bytes),
  };
}

function scalingEvents({ TaskGroups }) {
  const events = Object.entries(TaskGroups)
    .flatMap(([group, { Events }]) => (Events ?? []).map((each) => ({ ...each, group })))
    .sort((one, other) => other.Time - one.Time);
  const columns = {
    "Time.tight": (event) => when(event.Time),
    Group: (event) => event.group,
    Count: ({ PreviousCount, Count }) =>
      Number.isInteger(Count) ? `${PreviousCount} to ${Count}` : muted("unchanged"),
    "Message.prose": (event) => event.Message,
  };
  const keyOf = (event) => `${event.CreateIndex} ${event.group}`;
  const latest = table(events.slice(0, MOST_EVENTS), columns, keyOf);
  return events.length > 0 && card({ title: "Latest scaling events" }, latest);
}
