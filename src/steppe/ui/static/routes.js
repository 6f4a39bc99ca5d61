// Which page answers which address. The addresses are those that the nomad command prints.

import { decode } from "./core/links.js";
import { identify, session } from "./core/session.js";
import { filesTab } from "./pages/allocation/files.js";
import { allocationPage } from "./pages/allocation/frame.js";
import { logsTab } from "./pages/allocation/logs.js";
import { overviewTab } from "./pages/allocation/overview.js";
import { allocationsPage } from "./pages/allocations.js";
import { deploymentPage, deploymentsPage } from "./pages/deployments.js";
import { newJobPage } from "./pages/editor.js";
import { evaluationPage, evaluationsPage } from "./pages/evaluations.js";
import { jobPage } from "./pages/job/frame.js";
import { jobsPage } from "./pages/jobs.js";
import { meshPage } from "./pages/mesh.js";
import { nodePage } from "./pages/node.js";
import { nodesPage } from "./pages/nodes.js";
import { serversPage } from "./pages/servers.js";
import { signInPage } from "./pages/sign-in.js";
import { newVariablePage, variablePage } from "./pages/variable.js";
import { variablesPage } from "./pages/variables.js";
import { loading, noSuchPage, signInFirst } from "./parts/states.js";

const ROUTES = [
  [/^(?:jobs)?$/, jobsPage],
  [/^jobs\/run$/, newJobPage],
  [/^jobs\/.+$/, jobPage],
  [/^allocations$/, allocationsPage],
  [/^allocations\/([^/]+)\/fs(?:\/(.*))?$/, allocationPage(filesTab)],
  [/^allocations\/([^/]+)\/([^/]+)\/fs(?:\/(.*))?$/, allocationPage(filesTab)],
  [/^allocations\/([^/]+)(?:\/([^/]+))?\/logs$/, allocationPage(logsTab)],
  [/^allocations\/([^/]+)(?:\/[^/]+)?$/, allocationPage(overviewTab)],
  [/^deployments$/, deploymentsPage],
  [/^deployments\/([^/]+)$/, deploymentPage],
  [/^evaluations$/, evaluationsPage],
  [/^evaluations\/([^/]+)$/, evaluationPage],
  [/^clients$/, nodesPage],
  [/^clients\/([^/]+)(?:\/.*)?$/, nodePage],
  [/^servers(?:\/.*)?$/, serversPage],
  [/^mesh$/, meshPage],
  [/^variables(?:\/path\/(.*))?$/, variablesPage],
  [/^variables\/new$/, newVariablePage],
  [/^variables\/var\/([^@]+)(?:@([^/]+))?(\/edit)?$/, variablePage],
  [/^settings(?:\/tokens)?$/, signInPage],
];

export async function openPage(page) {
  page.show(loading);
  await page.load(identify);
  const path = location.pathname.replace(/^\/ui\/|\/$/g, "");
  const [pattern, open] = ROUTES.find(([each]) => each.test(path)) ?? [];
  if (!open) return page.show(noSuchPage);
  if (!session.hasRights && open !== signInPage) return page.show(signInFirst);
  const parts = pattern.exec(path).slice(1);
  return open(page, ...parts.map((each) => each && decode(each)));
}
