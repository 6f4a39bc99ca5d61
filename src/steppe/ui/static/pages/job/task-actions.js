// Running the commands that a job's `action` blocks declare.

import { h } from "../../core/dom.js";
import { short } from "../../core/format.js";
import { button, card, code, muted, select } from "../../parts/basics.js";
import { confirm } from "../../parts/dialog.js";
import { empty } from "../../parts/states.js";
import { table } from "../../parts/table.js";
import { TerminalPane } from "../../parts/terminal.js";

const MOST_CHOICES = 200;

export function actionsOf({ TaskGroups }) {
  return TaskGroups.flatMap((group) =>
    group.Tasks.flatMap((task) =>
      (task.Actions ?? []).map((action) => ({ ...action, group: group.Name, task: task.Name })),
    ),
  );
}

export function actionsTab(page, { namespace, route }) {
  const pane = new TerminalPane(page);
  const run = async (action, copies) => {
    const place = (each) => `${each.Name} (${short(each.ID)}) on ${each.NodeName}`;
    const choices = copies.map((each) => [each.ID, place(each)]);
    const answers = await confirm({
      title: `Run ${action.Name}?`,
      text: ["This runs ", commandOf(action), ` in task ${action.task} of one allocation.`],
      fields: select(choices, { name: "allocID", "aria-label": "Allocation" }),
      verb: "Run action",
    });
    if (!answers) return;
    const { allocID } = answers;
    const label = `${action.Name} in ${place(copies.find((each) => each.ID === allocID))}`;
    const query = { namespace, allocID, task: action.task, action: action.Name };
    pane.run(label, `${route}/action`, query);
  };
  const view = ({ body: allocations }, job) => {
    // An allocation of another version may have another command under the same name.
    const current = allocations.filter((each) => each.JobVersion === job.Version);
    const runner = (action) => {
      const copies = current.filter(
        (each) =>
          each.TaskGroup === action.group && each.TaskStates?.[action.task]?.State === "running",
      );
      if (copies.length === 0) return muted(`No copy of version ${job.Version} runs`);
      const props = { kind: "small", disabled: !pane.canRun, "aria-label": `Run ${action.Name}` };
      return button("Run", () => run(action, copies), props);
    };
    const columns = {
      "Action.name": (action) => action.Name,
      ".tight": runner,
      Task: (action) => `${action.group} / ${action.task}`,
      "Command.prose": commandOf,
    };
    const actions = actionsOf(job);
    const keyOf = (action) => `${action.group} ${action.task} ${action.Name}`;
    const none = empty("No actions", ["Declare one with an ", code("action"), " block in a task."]);
    return [card({}, actions.length > 0 ? table(actions, columns, keyOf) : none), pane.view()];
  };
  const filter = 'ClientStatus == "running"';
  const query = { namespace, filter, per_page: MOST_CHOICES, reverse: true };
  return { watch: () => ({ route: `${route}/allocations`, query }), view };
}

function commandOf({ Command, Args }) {
  const word = (text) => (/^[\w./=:-]+$/.test(text) ? text : JSON.stringify(text));
  return h("code", [Command, ...(Args ?? [])].map(word).join(" "));
}
