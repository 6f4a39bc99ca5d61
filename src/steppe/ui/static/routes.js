// Which page answers which address. The addresses are those that the nomad command prints.

import { settled } from "./core/api.js";
import { decode } from "./core/links.js";
import { loadOidcMethods, oidc } from "./core/oidc.js";
import { identify, session } from "./core/session.js";
import { expandShortId } from "./core/short-ids.js";
import { POLICIES, ROLES, TOKENS } from "./pages/access.js";
import { filesTab } from "./pages/allocation/files.js";
import { allocationPage } from "./pages/allocation/frame.js";
import { logsTab } from "./pages/allocation/logs.js";
import { overviewTab } from "./pages/allocation/overview.js";
import { terminalTab } from "./pages/allocation/terminal.js";
import { allocationsPage } from "./pages/allocations.js";
import { capacityPage } from "./pages/capacity.js";
import { deploymentPage, deploymentsPage } from "./pages/deployments.js";
import { newJobPage } from "./pages/editor.js";
import { evaluationPage, evaluationsPage } from "./pages/evaluations.js";
import { homePage } from "./pages/home.js";
import { ingressPage } from "./pages/ingress.js";
import { jobPage } from "./pages/job/frame.js";
import { jobsPage } from "./pages/jobs.js";
import { meshPage } from "./pages/mesh.js";
import { NAMESPACES, POOLS } from "./pages/namespaces.js";
import { nodePage } from "./pages/node.js";
import { nodesPage } from "./pages/nodes.js";
import { queuePage } from "./pages/queue.js";
import { serversPage } from "./pages/servers.js";
import { servicePage, servicesPage } from "./pages/services.js";
import { signInPage } from "./pages/sign-in.js";
import { csiVolumePage, hostVolumePage, pluginPage } from "./pages/storage/details.js";
import { csiVolumesPage, hostVolumesPage, pluginsPage } from "./pages/storage/lists.js";
import { newVariablePage, variablePage } from "./pages/variable.js";
import { variablesPage } from "./pages/variables.js";
import { editorPage, listPage } from "./parts/record-pages.js";
import { loading, noSuchPage, signInFirst } from "./parts/states.js";

const ROUTES = [
  [/^$/, homePage],
  [/^jobs$/, jobsPage],
  [/^jobs\/run$/, newJobPage],
  [/^jobs\/.+$/, jobPage],
  [/^queue$/, queuePage],
  [/^allocations$/, allocationsPage],
  [/^allocations\/([^/]+)\/fs(?:\/(.*))?$/, allocationPage(filesTab)],
  [/^allocations\/([^/]+)\/([^/]+)\/fs(?:\/(.*))?$/, allocationPage(filesTab)],
  [/^allocations\/([^/]+)(?:\/([^/]+))?\/logs$/, allocationPage(logsTab)],
  [/^allocations\/([^/]+)\/exec$/, allocationPage(terminalTab)],
  [/^allocations\/([^/]+)(?:\/[^/]+)?$/, allocationPage(overviewTab)],
  [/^deployments$/, deploymentsPage],
  [/^deployments\/([^/]+)$/, deploymentPage],
  [/^evaluations$/, evaluationsPage],
  [/^evaluations\/([^/]+)$/, evaluationPage],
  [/^clients$/, nodesPage],
  [/^clients\/([^/]+)(?:\/.*)?$/, nodePage],
  [/^servers(?:\/.*)?$/, serversPage],
  [/^topology$/, capacityPage],
  [/^storage(?:\/volumes)?$/, hostVolumesPage],
  [/^storage\/volumes\/dynamic-host\/([^/@]+)(?:@([^/]+))?$/, hostVolumePage],
  [/^storage\/volumes\/csi$/, csiVolumesPage],
  [/^storage\/volumes\/csi\/([^/@]+)(?:@([^/]+))?$/, csiVolumePage],
  [/^storage\/plugins$/, pluginsPage],
  [/^storage\/plugins\/([^/]+)$/, pluginPage],
  [/^services$/, servicesPage],
  [/^services\/([^/@]+)(?:@([^/]+))?$/, servicePage],
  [/^ingress$/, ingressPage],
  [/^mesh$/, meshPage],
  [/^variables(?:\/path\/(.*))?$/, variablesPage],
  [/^variables\/new$/, newVariablePage],
  [/^variables\/var\/([^@]+)(?:@([^/]+))?(\/edit)?$/, variablePage],
  [/^settings(?:\/tokens)?$/, signInPage],
  ...[NAMESPACES, POOLS, POLICIES, ROLES, TOKENS].flatMap(recordRoutes),
];

function recordRoutes(kind) {
  const base = kind.address.slice("/ui/".length);
  return [
    [new RegExp(`^${base}$`), listPage(kind)],
    [new RegExp(`^${base}/(?:new|edit/([^/]+))$`), editorPage(kind)],
  ];
}

export async function openPage(page) {
  page.show(loading);
  await page.load(identify);
  if (session.aclEnabled && !oidc.methods) await settled(loadOidcMethods());
  if (session.hasRights) await page.load(() => expandShortId(page));
  const path = location.pathname.replace(/^\/ui\/|\/$/g, "");
  const [pattern, open] = ROUTES.find(([each]) => each.test(path)) ?? [];
  if (!open) return page.show(noSuchPage);
  if (!session.hasRights && open !== signInPage) return page.show(signInFirst);
  const parts = pattern.exec(path).slice(1);
  return open(page, ...parts.map((each) => each && decode(each)));
}
