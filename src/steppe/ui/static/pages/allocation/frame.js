// An allocation's heading and tabs. Each tab gives a `label`, a `view` and perhaps `load`.

import { get, path, put } from "../../core/api.js";
import { short } from "../../core/format.js";
import { to } from "../../core/links.js";
import { act } from "../../parts/action.js";
import { allocationBadges } from "../../parts/allocation-list.js";
import { button, heading, jobLink, link, muted, tabs } from "../../parts/basics.js";

export function allocationPage(openTab) {
  return (page, id, ...rest) => {
    const route = path`allocation/${id}`;
    const tab = openTab(page, id, ...rest);
    const load = async (answer) => {
      const allocation = answer?.body ?? (await get(route));
      return { allocation, more: await tab.load?.(allocation) };
    };
    // A tab that holds a connection of its own polls for the rest.
    const watch = !tab.streams && (() => ({ route }));
    const entries = [
      ["Overview", to.allocation(id)],
      ["Logs", to.logs(id)],
      ["Files", to.file(id)],
      ["Terminal", to.terminal(id)],
    ];
    page.live({ watch, load }, ({ allocation, more }) => [
      heading({
        trail: [link("/ui/jobs", "Jobs"), jobLink(allocation.JobID, allocation.Namespace)],
        title: [allocation.Name, " ", muted(short(id))],
        badges: allocationBadges(allocation),
        actions: actions(allocation),
      }),
      tabs(entries, tab.label),
      tab.view(allocation, more),
    ]);
  };
}

function actions(allocation) {
  const { ClientStatus, DesiredStatus } = allocation;
  const isAlive = ["pending", "running", "unknown"].includes(ClientStatus);
  if (DesiredStatus !== "run" || !isAlive) return null;
  return [
    ClientStatus === "running" && button("Restart", () => restart(allocation)),
    button("Stop", () => stop(allocation), { kind: "danger" }),
  ];
}

function restart({ ID, Name }) {
  const text = "Its running tasks are stopped and started again, on the same node.";
  return act({ title: `Restart ${Name}?`, text, verb: "Restart", danger: true }, async () => {
    await put(path`client/allocation/${ID}/restart`, {}, {});
    return `Restarted ${Name}`;
  });
}

function stop({ ID, Name }) {
  const text = "The scheduler places another, but for batch work with no reschedule attempt left.";
  return act({ title: `Stop ${Name}?`, text, verb: "Stop allocation", danger: true }, async () => {
    await put(path`allocation/${ID}/stop`, { reschedule: true });
    return `Stopped ${Name}`;
  });
}
