// What a durable queue keeps, and where.

import { h } from "./dom.js";
import { bytes, count, duration, plural, visible } from "./format.js";
import { badge, card, hint, row, table } from "./widgets.js";
/** @import {Queue, Replica, Stats, Storage} from "./api.js" */

/** @param {Queue} queue @param {Storage} storage @param {Stats | undefined} stats */
export function storageCard(queue, storage, stats) {
  const rows = (queue.exchanges ?? []).map((exchange) => {
    const load = stats?.exchanges?.find((e) => e.id === exchange.id);
    return row(exchange.id, String(exchange.id), count(load && (load.stored_messages ?? 0)), bytes(load && (load.stored_bytes ?? 0)),
      count(load && (load.delayed_messages ?? 0)), count(load && (load.expired_messages ?? 0)),
      h("div", {}, (exchange.replicas ?? []).map(replicaLine)));
  });
  const whenFull = storage.when_full === "refuse" ? "refuses new messages" : "drops the oldest";
  const retention = `Each Exchange keeps ${duration(storage.max_age_ms)} and ${bytes(storage.max_bytes)}, and ${whenFull} when full.`;
  const jobs = queue.groups?.length && storage.when_full !== "refuse" ? " Unfinished jobs are never dropped: new messages are refused instead." : "";
  return card("storage", "Storage", [], hint(`${plural(storage.replicas, "replica")}. ${retention}${jobs}`),
    table(["Exchange", "Messages", "Size", "Delayed", "Expired", "Replicas"], rows));
}

/** @param {Replica} replica */
const replicaLine = (replica) => h("div", {}, `${replica.host} `, badge(replica.state), replica.fault ? hint(visible(replica.fault)) : undefined);
