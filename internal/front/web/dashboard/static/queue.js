// Everything about the selected queue.

import { addExchange, removeExchange, removeQueue, startQueue, stopQueue } from "./actions.js";
import { chart } from "./chart.js";
import { h } from "./dom.js";
import { byteRate, bytes, count, DASH, visible } from "./format.js";
import { condition, healthReason } from "./health.js";
import { keysCard } from "./keys.js";
import { namedCard } from "./named.js";
import { picture } from "./picture.js";
import { forAdmin } from "./rights.js";
import { clearRules, describeRules, editRules } from "./rules.js";
import { storageCard } from "./storage.js";
import { slowSubscribersCard } from "./subscribers.js";
import { badge, button, card, hint, row, table } from "./widgets.js";
/** @import {Cluster, Exchange, Queue, Stats} from "./api.js" */
/** @import {Groups} from "./groups.js" */
/** @import {History} from "./history.js" */
/** @import {Messages} from "./messages.js" */

/** @param {Cluster} cluster @param {Queue} queue @param {History} history @param {Groups} groups @param {Messages} messages */
export function queueCards(cluster, queue, history, groups, messages) {
  const stats = cluster.stats.find((s) => s.name === queue.name);
  return [
    overviewCard(queue, stats, history),
    queue.keyed && queue.keys && keysCard(queue, queue.keyed, queue.keys, stats),
    messages.card(queue, stats),
    ...groups.cards(queue, stats, cluster.queues),
    namedCard(queue, stats),
    card("flow", "Flow", [], picture(queue, stats, history)),
    scalingCard(queue, stats, cluster),
    queue.storage ? storageCard(queue, queue.storage, stats) : slowSubscribersCard(stats),
  ];
}

/** @param {Queue} queue @param {Stats | undefined} stats @param {History} history */
function overviewCard(queue, stats, history) {
  const rate = stats?.per_second;
  return h("section", { key: "overview", id: "overview", class: "card" },
    h("header", {},
      h("h1", {}, queue.name),
      badge(queue.health),
      queue.storage && badge(queue.keyed ? "keyed" : "durable"),
      h("div", { class: "tools" },
        forAdmin(queue, queue.running ? button("Stop", () => stopQueue(queue)) : button("Start", () => startQueue(queue), "primary")),
        forAdmin(queue, button("Remove", () => removeQueue(queue, stats), "danger")))),
    healthReason(queue),
    h("dl", {},
      figure("In", count(rate?.messages_in), `msg/s · ${byteRate(rate?.bytes_in)}`, "in"),
      figure("Out", count(rate?.messages_out), `msg/s · ${byteRate(rate?.bytes_out)}`, "out"),
      figure("Dropped", count(rate?.dropped), "msg/s", rate?.dropped ? "bad" : ""),
      figure("Publishers", count(stats?.publishers), "connected"),
      figure("Subscribers", count(stats?.subscribers), "connected")),
    chart(history));
}

/** @param {string} name @param {string} value @param {string} unit */
const figure = (name, value, unit, kind = "") =>
  h("div", { class: kind }, h("dt", {}, name), h("dd", {}, h("strong", { class: value === DASH && "hint" }, value), h("small", {}, unit)));

/** @param {Exchange} exchange */
function stateCell(exchange) {
  const states = new Set([exchange.state, condition(exchange)]);
  if (states.size > 1) states.delete("running");
  return h("span", { class: "badges", title: visible(exchange.reason) }, [...states].map(badge));
}

/** @param {Queue} queue @param {Stats | undefined} stats @param {Cluster} cluster */
function scalingCard(queue, stats, { hosts, ruleDefaults }) {
  const exchanges = queue.exchanges ?? [];
  const [add, remove] = queue.keyed ? ["Split", "Merge"] : ["Add Exchange", "Remove"];
  const rows = exchanges.map((exchange) => {
    const load = stats?.exchanges?.find((e) => e.id === exchange.id);
    const removable = exchanges.length > 1 && !["retiring", "sealed"].includes(exchange.state);
    return row(exchange.id, String(exchange.id), exchange.host, stateCell(exchange),
      count(load?.publishers), `${count(load?.per_second.messages_in)} msg/s`, bytes(load?.pending_bytes),
      removable && forAdmin(queue, button(remove, () => removeExchange(queue, exchange), "small danger", `${remove} Exchange ${exchange.id}`)));
  });
  const tools = [
    button(add, () => addExchange(queue, hosts), "small"),
    button("Edit rules", () => editRules(queue, ruleDefaults), "small"),
    queue.rules && button("Clear rules", () => clearRules(queue), "small"),
  ].map((tool) => tool && forAdmin(queue, tool));
  return card("scaling", "Scaling", tools, hint(describeRules(queue.rules, ruleDefaults)),
    table(["Exchange", "Host", "State", "Publishers", "In", "Pending", "Action"], rows));
}
