// The groups of workers that share a durable queue's jobs.

import { age, count, DASH } from "./format.js";
import { card, hint, row, table } from "./widgets.js";
/** @import {GroupStats, Queue, Stats} from "./api.js" */

/** @param {Queue} queue @param {Stats | undefined} stats */
export function groupsCard(queue, stats) {
  const rows = (queue.groups ?? []).map(({ name }) => row(name, name, ...figures(stats?.groups?.find((g) => g.name === name))));
  return card("groups", "Groups", [], rows.length
    ? table(["Group", "Waiting", "In flight", "Dead", "Workers", "Oldest"], rows)
    : hint(`No groups. Start a worker with: roqctl work ${queue.name} GROUP -- COMMAND`));
}

/** @param {GroupStats | undefined} group */
function figures(group) {
  if (!group) return Array(5).fill(DASH);
  const { waiting, in_flight, dead, workers, oldest_ms } = group;
  return [count(waiting), count(in_flight), count(dead), count(workers), waiting + in_flight > 0 ? age(oldest_ms) : DASH];
}
