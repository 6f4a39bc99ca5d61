// The course of every action: ask, do, tell, and show the result.

import { ApiError, settled } from "../core/api.js";
import { refreshPage } from "../core/router.js";
import { confirm } from "./dialog.js";
import { explained, faultNote, focusFault } from "./fault.js";
import { toast } from "./toast.js";

/**
 * `work` is given the answers to the question, if any, and returns what to tell the user.
 * A question with `fields` stays open until the work has succeeded, so a refusal loses no input.
 */
export async function act(question, work) {
  if (question?.fields) return confirm(question, (answers, form) => attempt(work, answers, form));
  const answers = question ? await confirm(question) : {};
  if (answers) await attempt(work, answers);
}

async function attempt(work, answers, form) {
  const result = await settled(Promise.resolve(work(answers)));
  refreshPage();
  if (!(result instanceof ApiError)) {
    form?.dialog.close();
    toast(result);
  } else if (form?.dialog.open) {
    form.resume(faultNote(result));
    focusFault(form.dialog);
  } else toast(explained(result), "bad");
}

/**
 * Read what a question must tell. Null if that fails, which the user is told, or if meanwhile they
 * have left or opened another dialog.
 */
export async function lookFirst(promise) {
  const here = location.pathname;
  const result = await settled(promise);
  if (result instanceof ApiError) toast(explained(result), "bad");
  const hasMovedOn = location.pathname !== here || document.querySelector("dialog[open]");
  return result instanceof ApiError || hasMovedOn ? null : result;
}
