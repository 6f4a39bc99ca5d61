// Restarting a job's allocations in place, one after another, as `steppe job restart` does.

import { ApiError, CONFLICT, get, path, send, settled } from "../../core/api.js";
import { h, render } from "../../core/dom.js";
import { counted, short, sum } from "../../core/format.js";
import { lookFirst } from "../../parts/action.js";
import { badge, button, muted } from "../../parts/basics.js";
import { openDialog } from "../../parts/dialog.js";
import { explained, faultNote, focusFault } from "../../parts/fault.js";
import { isActive } from "../../parts/rollout.js";
import { toast } from "../../parts/toast.js";
import { named } from "./actions.js";

const USUAL_DEADLINE_MS = 300_000;
const RUNNING = 'ClientStatus == "running" and DesiredStatus == "run"';

export async function restart(job) {
  const query = { namespace: job.Namespace, filter: RUNNING };
  const copies = await lookFirst(get(path`job/${job.ID}/allocations`, query));
  if (!copies) return;
  if (copies.length === 0) return toast(`No allocation of ${job.ID} is running.`, "warn");
  copies.sort((one, other) => one.Name.localeCompare(other.Name, "en", { numeric: true }));
  const title = `Restart ${named(job.ID, job.Namespace)}?`;
  openDialog(title, "question", (dialog) => new RollingRestart(dialog, title, job, copies).draw());
}

class RollingRestart {
  #done = 0;
  #stage = "asking"; // then "running", and then "ended"
  #fault = null;

  constructor(dialog, title, job, copies) {
    Object.assign(this, { dialog, title, job, copies });
  }

  draw() {
    const onsubmit = (event) => {
      event.preventDefault();
      if (this.#stage === "asking") this.#run();
    };
    const label = { asking: "Cancel", running: "Restart no more", ended: "Close" }[this.#stage];
    const leave = button(label, () => this.dialog.close(), { key: "leave", autofocus: true });
    const agree = this.#stage === "asking" && h("button.button.destroy", "Restart");
    const text =
      `The tasks of ${counted(this.copies.length, "allocation")} are restarted in place, one ` +
      "allocation at a time. Each must be healthy again before the next. Keep this page open.";
    const rows = this.copies.map(({ Name, ID, NodeName }, position) =>
      h("li.inline", Name, muted(`${short(ID)} on ${NodeName}`), this.#mark(position)),
    );
    const content = [
      h("h2", this.title),
      h("p", text),
      h("ul.sentences.listing", { tabindex: 0 }, rows),
      faultNote(this.#fault),
      h("footer.actions", leave, agree),
    ];
    render(this.dialog, h("form", { onsubmit }, content));
  }

  #mark(position) {
    if (position < this.#done) return badge("restarted", "good");
    return position === this.#done && this.#stage === "running" && badge("restarting", "busy");
  }

  async #run() {
    const warn = (event) => event.preventDefault();
    addEventListener("beforeunload", warn);
    this.dialog.setAttribute("closedby", "closerequest"); // a stray click must not end it
    this.#stage = "running";
    this.draw();
    this.dialog.querySelector("button").focus();
    const result = await settled(this.#restartAll());
    removeEventListener("beforeunload", warn);
    const told = `Restarted ${this.#done} of ${counted(this.copies.length, "allocation")}`;
    if (!(result instanceof ApiError)) {
      this.dialog.close();
      return toast(told, this.#done === this.copies.length ? "good" : "warn");
    }
    const cause = `${this.copies[this.#done].Name}: ${explained(result)}`;
    [this.#stage, this.#fault] = ["ended", `${told}, and stopped at ${cause}`];
    if (!this.dialog.open) return toast(this.#fault, "bad");
    this.draw();
    focusFault(this.dialog);
  }

  async #restartAll() {
    const { ID, Namespace: namespace } = this.job;
    for (const copy of this.copies) {
      const deployment = await get(path`job/${ID}/deployment`, { namespace });
      if (deployment && isActive(deployment)) {
        const cause = "the job is being deployed, which takes copies out of service too.";
        throw new ApiError(CONFLICT, cause);
      }
      const before = restartsOf(await get(path`allocation/${copy.ID}`));
      if (!this.dialog.open) return;
      // With no time limit, since the answer waits for the tasks' kill_timeout.
      await send("PUT", path`client/allocation/${copy.ID}/restart`, { body: {} });
      await untilHealthy(copy.ID, before + 1);
      this.#done++;
      this.draw();
    }
  }
}

async function untilHealthy(id, restarts) {
  const began = performance.now();
  for (let index = 0; ; ) {
    const allocation = await get(path`allocation/${id}`, { index, wait: "2s" });
    const { ClientStatus, Condition, Job, TaskGroup } = allocation;
    const isBack = ClientStatus === "running" && restartsOf(allocation) >= restarts;
    if (isBack && (Condition || "healthy") === "healthy") return;
    if (["failed", "lost", "complete"].includes(ClientStatus)) {
      throw new ApiError(CONFLICT, `it is ${ClientStatus}.`);
    }
    const { Update } = Job.TaskGroups.find((group) => group.Name === TaskGroup);
    if (performance.now() - began > (Update?.HealthyDeadline / 1e6 || USUAL_DEADLINE_MS)) {
      throw new ApiError(CONFLICT, "it is not healthy again by its healthy_deadline.");
    }
    index = allocation.ModifyIndex;
  }
}

function restartsOf({ TaskStates }) {
  return sum(Object.values(TaskStates ?? {}).map((task) => task.Restarts));
}
