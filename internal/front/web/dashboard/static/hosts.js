// The list of hosts.

import { drainHost, removeHost, resumeHost } from "./actions.js";
import { queueLink } from "./address.js";
import { h } from "./dom.js";
import { DASH, plural } from "./format.js";
import { forAdmin } from "./rights.js";
import { badge, button, card, hint } from "./widgets.js";
/** @import {Host} from "./api.js" */

/** @param {Host[]} hosts */
export const hostsCard = (hosts) => card("hosts", "Hosts", [],
  hosts.length ? h("ul", {}, hosts.map(hostItem)) : hint("No host has joined. Start roqd without --no-host."));

/** @param {Host} host */
const hostItem = (host) => h("li", { key: host.name },
  h("div", { class: "spread" }, h("strong", { title: `roqd ${host.version}` }, host.name), badge(host.state)),
  h("div", { class: "spread" }, gauge("CPU", host.cpu_percent), gauge("RAM", host.ram_percent)),
  affected(host.affects ?? []),
  h("div", { class: "spread" },
    h("small", {}, `${plural(host.exchanges, "Exchange")} · ${plural(host.monitors, "Monitor")}`),
    h("div", { class: "tools" }, actions(host).map((action) => forAdmin(host, action)))));

/** @param {string[]} queues */
const affected = (queues) => queues.length > 0 && h("p", { class: "affects" },
  "Affects ", queues.flatMap((name, i) => [i > 0 && ", ", h("a", { href: queueLink(name) }, name)]));

/** @param {Host} host */
function actions(host) {
  const drain = button("Drain", () => drainHost(host), "small", `Drain ${host.name}`);
  const resume = button("Resume", () => resumeHost(host), "small", `Resume ${host.name}`);
  const remove = button("Remove", () => removeHost(host), "small danger", `Remove ${host.name}`);
  const byState = { unknown: [], up: [drain], draining: [resume], drained: [resume, remove] };
  // A host that is down cannot be removed while it has a part of a queue, which a drain moves.
  return Object.entries(byState).find(([state]) => state === host.state)?.[1] ?? [drain, remove];
}

/** @param {string} name @param {number | undefined} percent */
const gauge = (name, percent) => h("small", { class: "gauge" },
  percent === undefined ? `${name} ${DASH}` : `${name} ${Math.round(percent)}%`,
  h("span", {}, percent !== undefined && h("span", { class: percent >= 90 && "high", css: { width: `${percent}%` } })));
