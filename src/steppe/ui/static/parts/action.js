// The course of every action: ask, do, tell, and show the result.

import { ApiError } from "../core/api.js";
import { refreshPage } from "../core/router.js";
import { confirm } from "./dialog.js";
import { toast } from "./toast.js";

/** `work` is given the answers to the question, if any, and returns what to tell the user. */
export async function act(question, work) {
  const answers = question ? await confirm(question) : {};
  if (!answers) return;
  try {
    toast(await work(answers));
  } catch (error) {
    if (!(error instanceof ApiError)) throw error;
    toast(explained(error), "bad");
  }
  refreshPage();
}

export function explained({ status, message }) {
  if (status === 0) return "The agent did not answer. Check what was done before you try again.";
  if (message === "Permission denied") return `${message}. Sign in with a token that may do this.`;
  return message;
}
