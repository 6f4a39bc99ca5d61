// The servers, and which of them leads.

import { get } from "../core/api.js";
import { hostAndPort } from "../core/format.js";
import { badge, card, code, heading, inline, note } from "../parts/basics.js";
import { table } from "../parts/table.js";

export function serversPage(page) {
  const load = () => Promise.all([get("agent/members"), get("status/leader", { stale: true })]);
  page.live({ load }, ([{ Members }, leader]) => {
    const columns = {
      "Name.name": (server) => server.Name,
      Status: (server) =>
        inline(badge(server.Status), address(server) === leader && badge("leader")),
      "RPC address": (server) => code(address(server)),
      Region: (server) => server.Tags.region,
      Datacenter: (server) => server.Tags.dc,
      Version: (server) => server.Tags.build,
    };
    const away = Members.filter((server) => server.Status !== "alive").length;
    const loss = `${away} of ${Members.length} servers ${away === 1 ? "is" : "are"} not alive.`;
    return [
      heading({ title: "Servers" }),
      !leader && note("warn", "No server leads, so nothing can change. Check that etcd answers."),
      away > 0 && note("warn", loss),
      card(
        {},
        table(Members, columns, (server) => server.Name),
      ),
    ];
  });
}

function address({ Tags }) {
  return hostAndPort(Tags.rpc_addr, Tags.port);
}
