// The job editor: write, plan, and run exactly what was planned.

import { ApiError, get, ifPresent, parseExactly, path, put, settled } from "../core/api.js";
import { h } from "../core/dom.js";
import { to } from "../core/links.js";
import { navigate } from "../core/router.js";
import { homeNamespace, session } from "../core/session.js";
import { button, card, field, heading, jobLink, link, note, select } from "../parts/basics.js";
import { faultNote, focusFault } from "../parts/fault.js";
import { PairsEditor } from "../parts/pairs-editor.js";
import { toast } from "../parts/toast.js";
import { planView } from "./plan.js";

const EXACTLY = { parse: parseExactly };
const EXAMPLE = `job "example" {
  group "clock" {
    task "tick" {
      driver = "raw_exec"

      config {
        command = "/bin/sh"
        args    = ["-c", "while true; do date; sleep 1; done"]
      }
    }
  }
}
`;

export function newJobPage(page) {
  new Editor(page, { Source: "" }, homeNamespace(), null).show();
}

export async function editJobPage(page, { id, namespace }) {
  const job = await page.load(() => get(path`job/${id}`, { namespace }, EXACTLY));
  const query = { namespace, version: job.Version };
  const submission = await page.load(() => ifPresent(get(path`job/${id}/submission`, query)));
  const source = submission?.Source
    ? submission
    : { Source: JSON.stringify({ Job: job }, null, 2) };
  page.checkAccess = () => get(path`job/${id}/summary`, { namespace });
  new Editor(page, source, namespace, job).show();
}

class Editor {
  planned = null; // the job, its submission and the plan, until anything is edited
  fault = null;
  doing = ""; // "Planning", during which the file may be edited, or "Submitting"
  edits = 0;

  constructor(page, { Source, Variables, VariableFlags }, namespace, original) {
    Object.assign(this, { page, namespace, original, source: Source, variables: Variables ?? "" });
    this.flags = new PairsEditor(VariableFlags ?? {}, () => this.#edit({}));
    this.hadVariables = Boolean(this.variables) || this.flags.rows.length > 0;
  }

  show() {
    this.page.hasUnsavedWork = () => this.edits > 0;
    this.page.show(() => [this.#heading(), h("div.columns", this.#form(), this.#outcome())]);
  }

  #heading() {
    const { original } = this;
    const trail = [link("/ui/jobs", "Jobs"), original && jobLink(original.ID, original.Namespace)];
    return heading({ trail, title: original ? `Edit ${original.ID}` : "Run a job" });
  }

  #form() {
    const text = (name, props) =>
      h("textarea.mono", {
        spellcheck: "false",
        wrap: "off",
        value: this[name],
        oninput: ({ target }) => this.#edit({ [name]: target.value }),
        ...props,
      });
    const onkeydown = (event) => {
      if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) this.#plan();
    };
    const example = button("Use an example", () => this.#edit({ source: EXAMPLE }), {
      kind: "small",
    });
    const variables = h(
      "details",
      { open: this.hadVariables },
      h("summary", "Variables"),
      h(
        "div.stack",
        field("Variable file", text("variables", { rows: 3, placeholder: 'image = "web:2"' })),
        h("div.field", h("span", "Values given with -var, which win"), this.flags.view()),
      ),
    );
    const numbers = this.source.split("\n").map((_, at) => at + 1);
    const box = { rows: numbers.length + 1, "aria-label": "Job file", placeholder: "HCL or JSON" };
    const gutter = h("pre", { "aria-hidden": true }, numbers.join("\n"));
    const source = h("div.source", gutter, text("source", box));
    return card(
      { title: "Job file", actions: !this.source && example },
      h(
        "div.stack",
        h(
          "fieldset.stack",
          { onkeydown, disabled: this.doing === "Submitting" },
          source,
          variables,
          this.#footer(),
        ),
      ),
    );
  }

  #footer() {
    const onchange = ({ target }) => this.#edit({ namespace: target.value });
    const namespaces = select(session.namespaces, { value: this.namespace, onchange });
    const plan = { kind: !this.planned && "primary", disabled: !this.source.trim() };
    return h(
      "footer.inline",
      button("Plan", () => this.#plan(), { ...plan, title: "Shortcut: Ctrl+Enter" }),
      !this.original && h("label.inline.muted", "Unless the file names a namespace:", namespaces),
    );
  }

  #outcome() {
    const run = button("Run", () => this.#run(), {
      kind: "primary",
      disabled: Boolean(this.doing),
    });
    const advice = this.doing
      ? `${this.doing}…`
      : "Plan to see what would change. Nothing runs until then.";
    return card(
      { title: "Plan", actions: this.planned && run },
      h(
        "div.stack",
        { "aria-live": "polite" },
        faultNote(this.fault),
        this.planned
          ? [
              this.#surprise(),
              recounts(this.planned.plan),
              planView(this.planned.plan, this.planned.job),
            ]
          : !this.fault && h("p.muted", advice),
      ),
    );
  }

  /** Whatever makes this plan something other than what the user set out to do. */
  #surprise() {
    const { job, plan } = this.planned;
    const { original } = this;
    if (original && job.ID === original.ID && job.Namespace === original.Namespace) {
      const isCurrent = plan.JobModifyIndex === original.JobModifyIndex;
      return (
        !isCurrent &&
        note("warn", "The job has changed since you opened it. This replaces that change.")
      );
    }
    const named = `job "${job.ID}" in namespace "${job.Namespace}"`;
    if (plan.JobModifyIndex) return note("warn", `This replaces the existing ${named}.`);
    return note(original ? "warn" : "quiet", `This makes a new ${named}.`);
  }

  #edit(changes) {
    Object.assign(this, changes, { planned: null, fault: null, edits: this.edits + 1 });
    this.page.redraw();
  }

  async #attempt(doing, work) {
    if (this.doing) return;
    const { edits } = this;
    Object.assign(this, { doing, fault: null });
    this.page.redraw();
    const result = await settled(work());
    if (result instanceof ApiError && edits === this.edits) {
      Object.assign(this, { fault: result, planned: null });
    }
    this.doing = "";
    this.page.redraw();
    focusFault();
  }

  #plan() {
    return this.#attempt("Planning", async () => {
      const edits = this.edits;
      const { job, submission } = await this.#read();
      const body = { Job: job, Diff: true };
      const plan = await put(path`job/${job.ID}/plan`, { namespace: job.Namespace }, body);
      if (edits === this.edits) this.planned = { job, submission, plan };
    });
  }

  async #read() {
    if (this.flags.fault) throw new ApiError(400, this.flags.fault);
    const variables = { Variables: this.variables, VariableFlags: this.flags.map };
    const given = asApiJob(this.source);
    const body = { JobHCL: this.source, ...variables };
    const job = given ?? (await put("jobs/parse", { namespace: this.namespace }, body, EXACTLY));
    return {
      job: { ...job, ID: job.ID || job.Name, Namespace: job.Namespace || this.namespace },
      submission: {
        Source: this.source,
        ...(given ? { Format: "json" } : { Format: "hcl2", ...variables }),
      },
    };
  }

  #run() {
    const { job, submission, plan } = this.planned;
    const body = {
      Job: job,
      Submission: submission,
      EnforceIndex: true,
      JobModifyIndex: plan.JobModifyIndex,
    };
    return this.#attempt("Submitting", async () => {
      await put("jobs", { namespace: job.Namespace }, body).catch((error) => {
        if (error.status === 409) error.message += "\n\nNothing was run. Plan again.";
        throw error;
      });
      this.edits = 0;
      toast(`Submitted ${job.ID}`);
      if (!this.page.closed.aborted) navigate(to.job(job.ID, job.Namespace));
    });
  }
}

/** Scaling leaves a job's file as it was, so any edit can undo it unawares. */
function recounts({ Diff }) {
  return (Diff.TaskGroups ?? []).map(({ Name, Fields }) => {
    const count = Fields?.find((each) => each.Name === "Count" && each.Type === "Edited");
    if (!count) return null;
    const change = `This changes the count of group "${Name}" from ${count.Old} to ${count.New}.`;
    return note("warn", `${change} To keep it, write ${count.Old} in the file.`);
  });
}

/** The job, if the text is the API's own JSON. The agent reads anything else, and names its faults. */
function asApiJob(text) {
  try {
    const document = parseExactly(text.trim());
    return document.Job ?? (document.TaskGroups ? document : null);
  } catch {
    return null;
  }
}
