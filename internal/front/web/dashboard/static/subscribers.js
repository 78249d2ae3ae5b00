// The subscribers that fall behind.

import { h } from "./dom.js";
import { bytes, count, visible } from "./format.js";
import { card, hint, row, table } from "./widgets.js";
/** @import {Stats, Subscriber} from "./api.js" */

// A healthy subscriber has a little in flight at any instant.
const SLOW_BYTES = 64 * 1024;

/** @param {Subscriber} subscriber */
export const isSlow = (subscriber) => subscriber.pending_bytes >= SLOW_BYTES || subscriber.dropped > 0;

/** Sums each listed subscriber over the Exchanges. The slowest comes first. @param {Stats | undefined} stats */
export function subscribersOf(stats) {
  /** @type {Map<string, Subscriber>} */
  const sums = new Map();
  for (const { id, pending_bytes, dropped } of stats?.exchanges?.flatMap((e) => e.slowest_subscribers ?? []) ?? []) {
    const sum = sums.get(id);
    sums.set(id, { id, pending_bytes: pending_bytes + (sum?.pending_bytes ?? 0), dropped: dropped + (sum?.dropped ?? 0) });
  }
  return [...sums.values()].sort((a, b) => b.dropped - a.dropped || b.pending_bytes - a.pending_bytes);
}

/** @param {Stats | undefined} stats */
export function slowSubscribersCard(stats) {
  const rows = subscribersOf(stats).filter(isSlow)
    .map((s) => row(s.id, h("code", {}, visible(s.id)), bytes(s.pending_bytes), count(s.dropped)));
  const none = stats && !stats.unknown ? "No subscriber is behind." : "Not known while an Exchange does not report.";
  return card("slow", "Slow subscribers", [], rows.length ? table(["Subscriber", "Pending", "Dropped"], rows) : hint(none));
}
