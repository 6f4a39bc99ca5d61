// The logs of all of a job's copies or runs together, with a search.

import { get } from "../../core/api.js";
import { h } from "../../core/dom.js";
import { counted, number, short } from "../../core/format.js";
import { MergedLogs } from "../../core/merged-logs.js";
import { button, card, muted, note, select, shortcut } from "../../parts/basics.js";
import { disconnected, empty, problem } from "../../parts/states.js";

const MOST_TASKS = 40; // that the agent follows at once
const MOST_CHOICES = 200;
const MOST_SHOWN = 1000;
const MOST_FAILURES = 3;
const COLOURS = 6;
const DRAW_MS = 150;

export function logsTab(page, job) {
  const view = new LogsView(page, job);
  return {
    // The logs hold this tab's one open connection, so their sources are polled.
    load: () => view.load(),
    view: () => view.view(),
  };
}

class LogsView {
  #sources = [];
  #followed = [];
  #wanted = 0; // how many sources the user's choice covers
  #logs = null;
  #frozen = null; // the lines, while it is paused
  #drawing = null;
  #colours = new Map();

  constructor(page, job) {
    Object.assign(this, { page, job });
    this.#restart();
  }

  async load() {
    const { route, namespace } = this.job;
    this.#sources = await get(`${route}/log-sources`, { namespace });
    this.#follow();
  }

  view() {
    if (this.#sources.length === 0) {
      return card({}, empty("No logs", "No allocation of this job is stored or remembered."));
    }
    const { error, failures } = this.#logs;
    const content = error && !error.isOutage ? problem(error) : this.#lines();
    return card({ key: "logs" }, this.#toolbar(), [
      error?.isOutage && disconnected(error),
      failures.length > 0 && note("warn", this.#failures(failures)),
      content,
    ]);
  }

  #choice(name) {
    return this.page.query.get(name) ?? "";
  }

  #restart() {
    this.#logs?.stop();
    this.#frozen = null;
    this.#logs = new MergedLogs(`${this.job.route}/log-frames`, this.page.closed, () => {
      this.#drawing ??= setTimeout(() => {
        this.#drawing = null;
        this.page.redraw();
      }, DRAW_MS);
    });
  }

  /** Those that run come first, and then the newest, as many as the agent follows at once. */
  #follow() {
    const [task, group] = [this.#choice("task"), this.#choice("group")];
    const copies = this.#choice("copies").split(",");
    const wanted = this.#sources.filter(
      (each) =>
        copies.some((prefix) => each.AllocID.startsWith(prefix)) &&
        (!group || groupOf(each) === group) &&
        (!task || each.Tasks.includes(task)),
    );
    let room = MOST_TASKS;
    const fitting = wanted
      .toReversed()
      .sort((one, other) => one.IsOver - other.IsOver)
      .filter((each) => (room -= task ? 1 : each.Tasks.length) >= 0);
    [this.#followed, this.#wanted] = [fitting.reverse(), wanted.length];
    this.#logs.follow(this.#followed, { namespace: this.job.namespace, task });
  }

  #toolbar() {
    const menu = (name, label, options, { restarts = true } = {}) => {
      const value = this.#choice(name);
      const onchange = ({ target }) => {
        this.page.setQuery(name, target.value);
        if (restarts) this.#restart();
        this.#follow();
        this.page.redraw();
      };
      const isListed = options.some((each) => [each].flat()[0] === value);
      const all = isListed ? options : [...options, [value, `Chosen ${name}`]];
      return (all.length > 2 || value) && select(all, { "aria-label": label, value, onchange });
    };
    const distinct = (valuesOf) => [...new Set(this.#sources.flatMap(valuesOf))].sort();
    const newest = this.#sources.slice(-MOST_CHOICES).reverse();
    const copies = newest.map((each) => [short(each.AllocID), this.#nameOf(each)]);
    const box = {
      type: "search",
      placeholder: "Search",
      "aria-label": "Search the logs",
      value: this.#choice("search"),
      oninput: ({ target }) => {
        this.page.setQuery("search", target.value);
        this.page.redraw();
      },
      ...shortcut("f"),
    };
    const toggle = () => {
      this.#frozen = this.#frozen ? null : [...this.#logs.lines];
      this.page.redraw();
    };
    return h(
      "div.toolbar",
      h("input", box),
      menu("group", "Group", [["", "All groups"], ...distinct(groupOf)]),
      menu("copies", "Allocation", [["", "All allocations"], ...copies]),
      menu("task", "Task", [["", "All tasks"], ...distinct((each) => each.Tasks)]),
      menu("type", "Stream", [["", "Both streams"], "stdout", "stderr"], { restarts: false }),
      button(this.#frozen ? "Follow" : "Pause", toggle, { keys: "p", key: "pause" }),
    );
  }

  #lines() {
    const [search, type] = [this.#choice("search"), this.#choice("type")];
    const pattern = search && new RegExp(`(${search.replace(/[^\w\s]/g, escaped)})`, "i");
    const held = this.#frozen ?? this.#logs.lines;
    const matching = held.filter(
      ({ log, text }) => (!type || log.type === type) && (!pattern || pattern.test(text)),
    );
    const shown = matching.slice(-MOST_SHOWN);
    const line = ({ id, log, text }) =>
      h(
        "div",
        { key: id, class: log.type },
        h("span.origin", { class: this.#colourOf(log.source) }, this.#labelOf(log)),
        h("span", pattern ? highlighted(text, pattern) : text),
      );
    const isReading = this.#followed.length > 0 && !this.#logs.hasAnswered;
    const nothing = held.length > 0 ? "No line matches." : "No output so far.";
    const lines = shown.length > 0 ? shown.map(line) : muted(isReading ? "Reading…" : nothing);
    const props = { tabindex: 0, role: "log", "aria-label": "Output", "aria-live": "off" };
    return [
      h("div.log", props, h("div.lines", lines)),
      h("footer.pager", muted(this.#extent(held, matching, shown))),
    ];
  }

  /** What the lines on show are a part of, so that nobody takes a search for a complete one. */
  #extent(held, matching, shown) {
    const followed = this.#followed.length;
    const copies = counted(this.#wanted, "allocation");
    return [
      matching.length < held.length && `${number(matching.length)} of `,
      `${counted(held.length, this.#logs.isCut ? "latest line" : "line")}, `,
      `from the ends of the logs of ${followed < this.#wanted ? `${followed} of ` : ""}${copies}.`,
      shown.length < matching.length && ` The last ${number(shown.length)} are shown.`,
    ];
  }

  #failures(failures) {
    const told = [...new Set(failures.map((log) => `${this.#labelOf(log)}: ${log.error}`))];
    const more = told.length - MOST_FAILURES;
    return [
      told.slice(0, MOST_FAILURES).map((each) => h("div", `Cannot read ${each}`)),
      more > 0 && `And ${more} more.`,
    ];
  }

  #nameOf({ Name, JobID, AllocID }) {
    const run = JobID === this.job.id ? "" : `${JobID.slice(this.job.id.length + 1)} `;
    return `${run}${Name.slice(JobID.length + 1)} ${short(AllocID)}`;
  }

  #labelOf({ source, task }) {
    const copy = `${source.Name.slice(source.JobID.length + 1)} ${short(source.AllocID)}`;
    return source.Tasks.length > 1 ? `${copy} ${task}` : copy;
  }

  #colourOf({ AllocID }) {
    if (!this.#colours.has(AllocID)) this.#colours.set(AllocID, this.#colours.size % COLOURS);
    return `colour-${this.#colours.get(AllocID)}`;
  }
}

function groupOf({ Name, JobID }) {
  return Name.slice(JobID.length + 1, Name.lastIndexOf("["));
}

function escaped(character) {
  return `\\${character}`;
}

/** The pattern captures, so every second part is a match. */
function highlighted(text, pattern) {
  return text.split(pattern).map((part, position) => (position % 2 ? h("mark", part) : part));
}
