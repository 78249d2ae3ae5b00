// The groups of workers that share a queue's jobs, and the one that the operator has opened.

import { DeadJobs } from "./dead.js";
import { h } from "./dom.js";
import { age, count, DASH, visible } from "./format.js";
import { createGroup, describeGroup, editGroup } from "./group-settings.js";
import { forAdmin, needs } from "./rights.js";
import { pauseGroup, purgeGroup, removeGroup, resumeGroup, rewindGroup } from "./steering.js";
import { badge, button, card, hint, row, table } from "./widgets.js";
/** @import {Group, GroupStats, Queue, Stats} from "./api.js" */

export class Groups {
  /** @type {{queueID: string, groupID: number, dead: DeadJobs, outcome: string} | undefined} */
  #open;
  #redraw;

  /** @param {() => void} redraw */
  constructor(redraw) {
    this.#redraw = redraw;
  }

  /**
   * Keeps a group of the selected queue open, at first one with dead jobs. It stays open until the operator
   * opens another, so that no refresh takes away what they are working on.
   * @param {Queue} queue @param {Stats | undefined} stats
   */
  follow(queue, stats) {
    const groups = queue.groups ?? [];
    const group = this.#openGroup(queue) ?? groups.find((g) => statsOf(g, stats)?.dead) ?? groups[0];
    if (group) this.#select(queue, group).dead.follow(statsOf(group, stats)?.dead);
  }

  /** @param {Queue} queue @param {Stats | undefined} stats @param {Queue[]} queues */
  cards(queue, stats, queues) {
    if (!queue.storage) return stats?.groups?.length ? [transientCard(stats.groups)] : [];
    const open = this.#openGroup(queue);
    const anyOrdered = queue.groups?.some((group) => group.ordered);
    const rows = (queue.groups ?? []).map((group) => {
      const jobs = statsOf(group, stats);
      const held = group.ordered ? count(jobs && (jobs.held_keys ?? 0)) : "";
      return row(group.name, this.#nameCell(queue, group, group === open), ...figures(jobs), ...(anyOrdered ? [held] : []));
    });
    const list = card("groups", "Groups", [needs("subscribe", queue, button("New group", () => createGroup(queue, queues), "small"))],
      rows.length
        ? table(["Group", "Waiting", "In flight", "Dead", "Workers", "Oldest", ...(anyOrdered ? ["Held keys"] : [])], rows)
        : hint(`No groups. Start a worker with: roqctl work ${queue.name} GROUP -- COMMAND`),
      stats?.groups?.some((g) => g.waiting_estimated)
        && h("small", {}, "≤ marks an estimate, which counts messages that may turn out not to be jobs of the group."));
    return open ? [list, this.#groupCard(queue, open, stats, queues)] : [list];
  }

  /** @param {Queue} queue */
  #openGroup(queue) {
    const open = this.#open;
    return open?.queueID === queue.id ? queue.groups?.find((g) => g.id === open.groupID) : undefined;
  }

  /** @param {Queue} queue @param {Group} group */
  #select(queue, group) {
    if (this.#open?.queueID !== queue.id || this.#open.groupID !== group.id) {
      this.#open = { queueID: queue.id, groupID: group.id, dead: new DeadJobs(queue, group, this.#redraw), outcome: "" };
    }
    return this.#open;
  }

  /** @param {Queue} queue @param {Group} group @param {boolean} isOpen */
  #nameCell(queue, group, isOpen) {
    const onclick = () => {
      this.#select(queue, group);
      this.#redraw();
    };
    return h("span", { class: "badges" },
      h("button", { type: "button", class: "link", "aria-current": String(isOpen), onclick }, group.name),
      group.ordered && badge("ordered"),
      group.paused && badge("paused"));
  }

  /** @param {Queue} queue @param {Group} group @param {Stats | undefined} stats @param {Queue[]} queues */
  #groupCard(queue, group, stats, queues) {
    const open = this.#select(queue, group);
    const jobs = statsOf(group, stats);
    const report = (/** @type {string} */ outcome) => {
      open.outcome = outcome;
      this.#redraw();
    };
    const reportRewind = (/** @type {string} */ outcome) => {
      open.dead.restart(); // A rewind forgets dead jobs.
      report(outcome);
    };
    return h("section", { key: `group ${group.id}`, id: "group", class: "card" },
      h("header", {},
        h("h2", {}, `Group ${group.name}`),
        group.paused && badge("paused"),
        h("div", { key: "tools", class: "tools" }, [
          group.paused ? button("Resume", () => resumeGroup(queue, group), "small primary") : button("Pause", () => pauseGroup(queue, group), "small"),
          button("Settings", () => editGroup(queue, group, queues), "small"),
          button("Rewind", () => rewindGroup(queue, group, jobs, stats, reportRewind), "small danger"),
          button("Purge", () => purgeGroup(queue, group, jobs, report), "small danger"),
          button("Remove", () => removeGroup(queue, group, jobs), "small danger"),
        ].map((tool) => forAdmin(queue, tool)))),
      hint(describeGroup(group)),
      h("p", { class: "outcome", role: "status" }, open.outcome),
      open.dead.view(queue, report));
  }
}

/** @param {Group} group @param {Stats | undefined} stats */
const statsOf = (group, stats) => stats?.groups?.find((g) => g.name === group.name);

/** @param {GroupStats | undefined} group */
function figures(group) {
  if (!group) return Array(5).fill(DASH);
  const { waiting, waiting_estimated, in_flight, dead, workers, oldest_ms } = group;
  return [
    `${waiting_estimated ? "≤ " : ""}${count(waiting)}`,
    count(in_flight),
    h("span", { class: dead > 0 && "dead" }, count(dead)),
    count(workers),
    waiting + in_flight > 0 ? age(oldest_ms) : DASH,
  ];
}

/** @param {GroupStats[]} groups */
const transientCard = (groups) => card("groups", "Groups", [],
  hint("This queue stores nothing. A group lasts as long as it has workers, and a job runs at most once."),
  table(["Group", "Waiting", "In flight", "Failed", "Dropped", "Workers"],
    groups.map((g) => row(g.name, visible(g.name), ...[g.waiting, g.in_flight, g.failed ?? 0, g.dropped ?? 0, g.workers].map(count)))));

/** Marks a queue that has dead jobs. While an Exchange does not report, there may be more. @param {Stats | undefined} stats */
export function deadMark(stats) {
  const dead = (stats?.exchanges ?? []).flatMap((e) => e.groups ?? []).reduce((sum, g) => sum + g.dead, 0);
  return dead > 0 && h("span", { class: "badge dead" }, `${stats?.unknown ? "≥ " : ""}${count(dead)} dead`);
}
