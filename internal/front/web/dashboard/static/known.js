// Takes out of the API's documents all that is not known, so that no view can show it.

/** @import {Cluster, Exchange, Host, Queue, Stats} from "./api.js" */

/** @param {Cluster} cluster @returns {Cluster} */
export function known(cluster) {
  const { status } = cluster;
  // A GCM without a majority may have missed changes. A GCM of an older version gives no status, and
  // does not mark figures as unknown, so that is done here.
  const uncertain = new Set(status?.majority ? [] : cluster.queues.filter((q) => q.health === "unknown").map((q) => q.name));
  const isSilent = (/** @type {Host} */ host) => host.unknown || (!status && host.state !== "up");
  return {
    ...cluster,
    hosts: cluster.hosts.map((host) => (isSilent(host) ? { ...host, cpu_percent: undefined, ram_percent: undefined } : host)),
    queues: cluster.queues.map((queue) => (uncertain.has(queue.name) ? withUnknownHealth(queue) : queue)),
    stats: cluster.stats.filter((stats) => status || !uncertain.has(stats.name)).map(knownFigures),
  };
}

/** Returns what still holds of the last answer when no new one comes: the names and settings. @param {Cluster} cluster @returns {Cluster} */
export const outdated = (cluster) => known({
  hosts: cluster.hosts.map((host) => ({ ...host, state: "unknown", affects: [] })),
  queues: cluster.queues.map((queue) => ({ ...queue, health: "unknown", reason: "this page is disconnected" })),
  stats: [],
  events: cluster.events,
  login: cluster.login,
  ruleDefaults: cluster.ruleDefaults,
});

/** Sums that lack an Exchange's share are left out. @param {Stats} stats @returns {Stats} */
const knownFigures = (stats) =>
  (stats.unknown ? { name: stats.name, unknown: true, exchanges: (stats.exchanges ?? []).filter((e) => !e.unknown) } : stats);

/** @param {Queue} queue @returns {Queue} */
const withUnknownHealth = (queue) => ({ ...queue, exchanges: (queue.exchanges ?? []).map(exchangeWithUnknownHealth) });

/** @param {Exchange} exchange @returns {Exchange} */
const exchangeWithUnknownHealth = (exchange) => ({
  ...exchange,
  health: "unknown",
  reason: "",
  replicas: exchange.replicas?.map((replica) => (replica.state === "voting" ? { ...replica, state: "unknown" } : replica)),
});

/**
 * Sums a figure over a queue's Exchanges, unless one of them does not report.
 * @param {Stats | undefined} stats
 * @param {"stored_messages" | "stored_bytes" | "delayed_messages" | "remembered_ids" | "duplicates" | "last_values"} figure
 */
export const total = (stats, figure) => (stats && !stats.unknown ? stats.exchanges?.reduce((sum, e) => sum + (e[figure] ?? 0), 0) : undefined);
