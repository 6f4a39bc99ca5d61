// Following a task's output.

import { h } from "../../core/dom.js";
import { sum } from "../../core/format.js";
import { to } from "../../core/links.js";
import { followLog } from "../../core/log-stream.js";
import { button, card, link, select } from "../../parts/basics.js";
import { disconnected, empty, problem } from "../../parts/states.js";

const MOST_CHARACTERS = 400_000;
const PIECE = 8000; // text is kept in pieces, so that more of it changes only the last one
const DRAW_MS = 100;
const TERMINAL_CODES = /\x1b\[[0-9;?]*[ -/]*[@-~]/g;

export function logsTab(page, id, taskInPath) {
  let log = null;
  const choice = (allocation) => {
    const names = taskNames(allocation);
    const asked = page.query.get("task") ?? taskInPath;
    const type = page.query.get("type") === "stderr" ? "stderr" : "stdout";
    return { id, task: names.includes(asked) ? asked : names[0], type };
  };
  const load = (allocation) => {
    const wanted = choice(allocation);
    const state = allocation.TaskStates?.[wanted.task];
    const isBack = log?.hasEnded && state?.State === "running";
    if (log?.task === wanted.task && log.type === wanted.type && !isBack) return;
    log?.stop();
    log = state?.StartedAt ? new Log(page, wanted) : null;
  };
  const view = (allocation) => {
    const { task, type } = choice(allocation);
    const choose =
      (name) =>
      ({ target }) => {
        page.setQuery(name, target.value);
        load(allocation);
        page.redraw();
      };
    const toggle = () => log.setPaused(!log.frozen);
    const toolbar = h(
      "div.toolbar",
      select(taskNames(allocation), {
        "aria-label": "Task",
        value: task,
        onchange: choose("task"),
      }),
      select(["stdout", "stderr"], {
        "aria-label": "Stream",
        value: type,
        onchange: choose("type"),
      }),
      log && button(log.frozen ? "Follow" : "Pause", toggle, { keys: "p", key: "pause" }),
      h("span.end", link(to.file(id, "alloc/logs"), "Whole files")),
    );
    const waiting = empty("The task has not started", "Its events, under Overview, say why.");
    return card({ key: "logs" }, toolbar, log?.view() ?? waiting);
  };
  return { label: "Logs", streams: true, load, view };
}

/** The main tasks come first. */
function taskNames({ Job, TaskGroup }) {
  const tasks = Job.TaskGroups.find((group) => group.Name === TaskGroup).Tasks;
  const rank = (task) => Number(Boolean(task.Lifecycle));
  return tasks.toSorted((one, other) => rank(one) - rank(other)).map((task) => task.Name);
}

class Log {
  frozen = null; // what is on show while it is paused
  hasEnded = false;
  #pieces = [];
  #error = null;
  #drawing = null;
  #stopping = new AbortController();

  constructor(page, wanted) {
    Object.assign(this, wanted, { page });
    const onState = (error) => {
      this.#error = error;
      page.redraw();
    };
    const signal = AbortSignal.any([page.closed, this.#stopping.signal]);
    followLog(wanted, signal, (text) => this.#append(text), onState).then((hasEnded) => {
      this.hasEnded = hasEnded;
    });
  }

  stop() {
    this.#stopping.abort();
  }

  setPaused(isPaused) {
    this.frozen = isPaused ? structuredClone(this.#pieces) : null;
    this.page.redraw();
  }

  view() {
    if (this.#error && !this.#error.isOutage) return problem(this.#error);
    const pieces = this.frozen ?? this.#pieces;
    const other = this.type === "stdout" ? "stderr" : "stdout";
    const text = pieces.length
      ? pieces.map(({ key, text }) => h("span", { key }, text.replace(TERMINAL_CODES, "")))
      : h(
          "span.muted",
          `Nothing on ${this.type} so far. New output appears here, or try ${other}.`,
        );
    const props = {
      key: "log",
      tabindex: 0,
      role: "log",
      "aria-label": "Output",
      "aria-live": "off",
    };
    return [this.#error && disconnected(this.#error), h("div.log", props, h("pre", text))];
  }

  #append(text) {
    if (!text) return;
    const last = this.#pieces.at(-1);
    if (last?.text.length < PIECE) last.text += text;
    else this.#pieces.push({ key: (last?.key ?? 0) + 1, text });
    let size = sum(this.#pieces.map((piece) => piece.text.length));
    while (size > MOST_CHARACTERS) size -= this.#pieces.shift().text.length;
    if (this.#drawing) return;
    this.#drawing = setTimeout(() => {
      this.#drawing = null;
      this.page.redraw();
    }, DRAW_MS);
  }
}
