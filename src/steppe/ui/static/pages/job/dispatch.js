// The form that dispatches a parameterized job.

import { ApiError, get, path, put } from "../../core/api.js";
import { randomText, toBase64, utf8 } from "../../core/bytes.js";
import { h } from "../../core/dom.js";
import { bytes } from "../../core/format.js";
import { to } from "../../core/links.js";
import { navigate } from "../../core/router.js";
import { button, code, field, heading, inline, jobLink, link } from "../../parts/basics.js";
import { Form } from "../../parts/form.js";
import { empty } from "../../parts/states.js";
import { toast } from "../../parts/toast.js";

const LARGEST_PAYLOAD = 16 * 1024;

export async function dispatchPage(page, { id, namespace }) {
  const job = await page.load(() => get(path`job/${id}`, { namespace }));
  const trail = [link("/ui/jobs", "Jobs"), jobLink(id, namespace)];
  const head = heading({ trail, title: `Dispatch ${id}` });
  if (!job.ParameterizedJob || job.Dispatched) {
    const advice = ["Only a job with a ", code("parameterized"), " block can be dispatched."];
    return page.show(() => [head, empty("This job is not parameterized", advice)]);
  }
  const { Payload, MetaRequired, MetaOptional } = job.ParameterizedJob;
  const keys = [...(MetaRequired ?? []), ...(MetaOptional ?? [])];
  const form = new Form(page, { text: "", file: null });
  page.checkAccess = () => get(path`job/${id}`, { namespace });
  let attempt = {};

  const submit = async (values) => {
    const payload = await payloadOf(values);
    const given = keys.map((key) => [key, values[`meta ${key}`]]).filter(([, value]) => value);
    // To send the same input again, after an answer was lost, starts no second run.
    if (attempt.values !== values) attempt = { values, token: randomText() };
    const query = { namespace, idempotency_token: attempt.token };
    const body = { Meta: Object.fromEntries(given), Payload: toBase64(payload) };
    const { DispatchedJobID } = await put(path`job/${id}/dispatch`, query, body);
    form.isChanged = false;
    toast(`Dispatched ${DispatchedJobID}`);
    if (!page.closed.aborted) navigate(to.job(DispatchedJobID, namespace));
  };
  const meta = (key) => {
    const required = Boolean(MetaRequired?.includes(key));
    const usual = Object.hasOwn(job.Meta ?? {}, key) && ` The default is "${job.Meta[key]}".`;
    return form.input(`meta ${key}`, key, {
      required,
      hint: required ? "Required." : ["Optional.", usual],
    });
  };
  page.show(() => {
    const fields = [keys.map(meta), Payload !== "forbidden" && payloadFields(form, Payload)];
    return [head, form.view(fields, { verb: "Dispatch", submit, back: to.job(id, namespace) })];
  });
}

function payloadFields(form, rule) {
  const { file } = form.values;
  if (file) {
    const drop = button("Remove the file", () => form.set("file", null), { kind: "small" });
    return inline(`The payload is the file ${file.name} (${bytes(file.size)}).`, drop);
  }
  const required = rule === "required";
  const hint = `${required ? "Required" : "Optional"}, and at most ${bytes(LARGEST_PAYLOAD)}.`;
  const onchange = ({ target }) => form.set("file", target.files[0]);
  return [
    form.textarea("text", "Payload", { required, hint }),
    field("Or send a file as it is", h("input", { type: "file", onchange })),
  ];
}

async function payloadOf({ text, file }) {
  const source = file ?? new Blob([utf8(text)]);
  if (source.size > LARGEST_PAYLOAD) {
    const cause = `The payload has ${source.size} bytes, and the limit is ${LARGEST_PAYLOAD}.`;
    throw new ApiError(400, cause);
  }
  const content = await source.arrayBuffer().catch(() => {
    throw new ApiError(400, "The file has changed or cannot be read. Choose it again.");
  });
  return new Uint8Array(content);
}
