// The list of hosts.

import { drainHost, removeHost, resumeHost } from "./actions.js";
import { h } from "./dom.js";
import { DASH, plural } from "./format.js";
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
  h("div", { class: "spread" }, h("small", {}, `${plural(host.exchanges, "Exchange")} · ${plural(host.monitors, "Monitor")}`), action(host)));

/** @param {string[]} queues */
const affected = (queues) => queues.length > 0 && h("p", { class: "affects" },
  "Affects ", queues.flatMap((name, i) => [i > 0 && ", ", h("a", { href: `#${name}` }, name)]));

/** @param {Host} host */
function action(host) {
  if (host.state === "unknown") return undefined;
  if (host.state === "up") return button("Drain", () => drainHost(host), "small", `Drain ${host.name}`);
  if (["draining", "drained"].includes(host.state)) return button("Resume", () => resumeHost(host), "small", `Resume ${host.name}`);
  return button("Remove", () => removeHost(host), "small danger", `Remove ${host.name}`);
}

/** @param {string} name @param {number | undefined} percent */
const gauge = (name, percent) => h("small", { class: "gauge" },
  percent === undefined ? `${name} ${DASH}` : `${name} ${Math.round(percent)}%`,
  h("span", {}, percent !== undefined && h("span", { class: percent >= 90 && "high", css: { width: `${percent}%` } })));
