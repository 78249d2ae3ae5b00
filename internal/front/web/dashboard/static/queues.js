// The list of queues, and what stands in for it while there are none.

import { createQueue } from "./actions.js";
import { queueLink } from "./address.js";
import { sparkline } from "./chart.js";
import { h } from "./dom.js";
import { count, plural } from "./format.js";
import { deadMark } from "./groups.js";
import { healthReason } from "./health.js";
import { forAdmin } from "./rights.js";
import { badge, button, card, hint } from "./widgets.js";
/** @import {Cluster, Queue} from "./api.js" */

/** @param {Cluster} cluster @param {Map<string, import("./history.js").History>} histories @param {Queue | undefined} selected */
export function queuesCard(cluster, histories, selected) {
  const links = cluster.queues.map((queue) => {
    const history = histories.get(queue.id);
    const summary = `${count(history?.samples.at(-1)?.in)} msg/s · ${plural(queue.exchanges?.length ?? 0, "Exchange")}`;
    return h("a", { key: queue.id, href: queueLink(queue.name), "aria-current": String(queue === selected) },
      h("div", {},
        h("div", { class: "badges" }, h("strong", {}, queue.name), badge(queue.health), deadMark(cluster.stats.find((s) => s.name === queue.name))),
        h("small", {}, summary)),
      history && sparkline(history),
      queue.health !== "ok" && healthReason(queue));
  });
  return card("queues", "Queues", [createButton(cluster, "New queue", "small primary")],
    links.length ? h("nav", { "aria-label": "Queues" }, links) : hint("None yet."));
}

/** @param {Cluster} cluster @param {string} text @param {string} kind */
const createButton = ({ hosts, login }, text, kind) =>
  forAdmin({ rights: login && !login.may_create ? [] : undefined }, button(text, () => createQueue(hosts), kind));

/** @param {Cluster} cluster */
export const welcome = (cluster) => h("section", { key: "welcome", id: "welcome", class: "card" },
  h("h1", {}, "No queues yet"),
  hint("A queue carries messages from publishers to subscribers, and grows by adding Exchanges."),
  createButton(cluster, "Create a queue", "primary"),
  hint("Or from a terminal:"),
  h("pre", {}, "roqctl queue create orders\nroqctl sub orders &\nroqctl pub orders eu.paris hello"));
