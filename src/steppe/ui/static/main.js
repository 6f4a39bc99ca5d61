// The entry point: learn who is looking, then show the page that the address names.

import { listenForKeys } from "./core/keys.js";
import { completeOidc, isBackFromProvider } from "./core/oidc.js";
import { reopenUnlessEditing, startRouter } from "./core/router.js";
import { exchangeOneTimeToken, onSessionChange } from "./core/session.js";
import { mountShell } from "./parts/shell.js";
import { toast } from "./parts/toast.js";
import { openPage } from "./routes.js";

async function useOneTimeToken() {
  const url = new URL(location);
  const secret = url.searchParams.get("ott");
  if (!secret) return;
  url.searchParams.delete("ott");
  history.replaceState(null, "", url);
  try {
    await exchangeOneTimeToken(secret);
    toast("Signed in");
  } catch (error) {
    toast(`The sign-in link did not work: ${error.message}. Ask for another one.`, "bad");
  }
}

async function useProvidersCode() {
  if (!isBackFromProvider()) return;
  try {
    await completeOidc();
    toast("Signed in");
  } catch (error) {
    toast(`The sign-in did not work: ${error.message}.`, "bad");
  }
}

await useOneTimeToken();
await useProvidersCode();
mountShell(document.getElementById("shell"));
listenForKeys();
startRouter(document.getElementById("page"), openPage);
onSessionChange(reopenUnlessEditing);
