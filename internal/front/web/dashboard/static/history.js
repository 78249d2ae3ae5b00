// What the page remembers from poll to poll: each queue's recent rates, and where its publishers were.

/** @import {Cluster, Queue, Stats} from "./api.js" */
/**
 * @typedef {{time: number, in?: number, out?: number}} Sample
 * @typedef {{name: string, exchange: number, rate: number, seen: number, move?: {from: number, time: number}}} Placement
 * @typedef {{time: number, samples: Sample[], publishers: Map<string, Placement>}} History
 */

export const CHART_SPAN_MS = 60000;
// A hidden tab or a sleeping machine polls rarely, and the rates in between are not known.
const MAX_PAUSE_MS = 6000;
const MOVE_SHOWN_MS = 8000;
// A publisher that is moving is at no Exchange, and is remembered this long to recognise it at the next.
const ABSENCE_MS = 5000;

/**
 * Returns the histories, by queue ID, after one more poll. Those of removed queues are left out.
 * @param {Map<string, History>} histories @param {Cluster} cluster @param {number} time
 * @returns {Map<string, History>}
 */
export function advance(histories, cluster, time) {
  return new Map(cluster.queues.map((queue) => {
    const before = histories.get(queue.id);
    const stats = cluster.stats.find((s) => s.name === queue.name);
    const samples = (before?.samples ?? []).filter((sample) => time - sample.time <= CHART_SPAN_MS);
    if (before && time - before.time > MAX_PAUSE_MS) samples.push({ time });
    samples.push({ time, in: stats?.per_second?.messages_in, out: stats?.per_second?.messages_out });
    return [queue.id, { time, samples, publishers: place(before?.publishers ?? new Map(), queue, stats, time) }];
  }));
}

/** @param {Map<string, Placement>} before @param {Queue} queue @param {Stats | undefined} stats @param {number} time */
function place(before, queue, stats, time) {
  const after = new Map([...before].filter(([, placement]) => time - placement.seen < ABSENCE_MS));
  for (const exchange of stats?.exchanges ?? []) {
    for (const { id: name, messages_per_second: rate } of exchange.busiest_publishers ?? []) {
      // In a keyed queue a publisher sends to every Exchange, and never moves.
      const id = queue.keyed ? `${exchange.id} ${name}` : name;
      // During a move both Exchanges may list the publisher. The busier one has it.
      const other = after.get(id);
      if (other?.seen === time && other.rate >= rate) continue;
      const was = before.get(id);
      const move = was && was.exchange !== exchange.id ? { from: was.exchange, time } : was?.move;
      after.set(id, { name, exchange: exchange.id, rate, seen: time, move: move && time - move.time < MOVE_SHOWN_MS ? move : undefined });
    }
  }
  return after;
}
