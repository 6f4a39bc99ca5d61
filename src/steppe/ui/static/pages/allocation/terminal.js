// A terminal into one of an allocation's tasks.

import { path } from "../../core/api.js";
import { h } from "../../core/dom.js";
import { muted, select } from "../../parts/basics.js";
import { TerminalPane } from "../../parts/terminal.js";

const SHELL = "/bin/sh";

export function terminalTab(page, id) {
  const pane = new TerminalPane(page);
  let command = SHELL;
  const view = (allocation) => {
    const names = runningTasks(allocation);
    const task = names.find((each) => each === page.query.get("task")) ?? names[0];
    const onsubmit = (event) => {
      event.preventDefault();
      const query = { task, command: JSON.stringify(argumentsOf(command.trim() || SHELL)) };
      pane.run(`${command} in task ${task}`, path`client/allocation/${id}/exec`, query);
    };
    const onchange = ({ target }) => {
      page.setQuery("task", target.value);
      page.redraw();
    };
    const box = {
      "aria-label": "Command",
      value: command,
      required: true,
      spellcheck: "false",
      autocapitalize: "off",
      oninput: ({ target }) => (command = target.value),
    };
    const controls = task
      ? [
          select(names, { "aria-label": "Task", value: task, onchange }),
          h("input.mono", box),
          h("button.button.primary", { disabled: !pane.canRun }, "Connect"),
        ]
      : muted("No task of this allocation is running.");
    return pane.view(h("form.toolbar", { onsubmit }, controls));
  };
  return { label: "Terminal", view };
}

/** One word is a program, which needs no shell in the task. Anything more is a shell's to read. */
function argumentsOf(command) {
  return /^[\w./-]+$/.test(command) ? [command] : [SHELL, "-c", command];
}

/** The main tasks come first. */
function runningTasks({ Job, TaskGroup, TaskStates }) {
  const { Tasks } = Job.TaskGroups.find((group) => group.Name === TaskGroup);
  return Tasks.filter((task) => TaskStates?.[task.Name]?.State === "running")
    .sort((one, other) => Boolean(one.Lifecycle) - Boolean(other.Lifecycle))
    .map((task) => task.Name);
}
