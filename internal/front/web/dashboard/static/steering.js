// The changes that an operator can make to a group's jobs. Each says first how many it concerns.

import { BULK_TIMEOUT_MS, call, groupPath } from "./api.js";
import { ask } from "./dialog.js";
import { amount, plural } from "./format.js";
import { total } from "./known.js";
import { placeFields, readPlace } from "./place.js";
/** @import {Group, GroupStats, Queue, Stats} from "./api.js" */
/** @typedef {(outcome: string) => void} Report */

/** @param {Queue} queue @param {Group} group @param {string} action @param {object} [body] */
const steer = (queue, group, action, body) => call("POST", `${groupPath(queue, group)}/${action}`, body, BULK_TIMEOUT_MS);

/** @param {GroupStats | undefined} jobs */
const waitingJobs = (jobs) => `${jobs?.waiting_estimated ? "up to " : ""}${amount(jobs?.waiting, "waiting job")}`;

/** @param {Queue} queue @param {Group} group */
export const pauseGroup = (queue, group) => ask({
  title: `Pause ${group.name}?`,
  text: "Its workers finish the jobs that they have, and get no more until you resume it. New jobs wait.",
  verb: "Pause",
  act: () => steer(queue, group, "pause"),
});

/** @param {Queue} queue @param {Group} group */
export const resumeGroup = (queue, group) => ask({
  title: `Resume ${group.name}?`,
  text: "Its workers get jobs again.",
  verb: "Resume",
  act: () => steer(queue, group, "resume"),
});

/** @param {Queue} queue @param {Group} group @param {GroupStats | undefined} jobs @param {Report} report */
export const purgeGroup = (queue, group, jobs, report) => ask({
  title: `Purge the waiting jobs of ${group.name}?`,
  text: `This deletes ${waitingJobs(jobs)}, and any that come before you confirm. Running and dead jobs stay.`,
  verb: "Purge",
  danger: true,
  act: async () => report(`Purged ${plural((await steer(queue, group, "purge")).jobs, "waiting job")}.`),
});

/** @param {Queue} queue @param {Group} group @param {GroupStats | undefined} jobs @param {Stats | undefined} stats @param {Report} report */
export function rewindGroup(queue, group, jobs, stats, report) {
  const messages = amount(total(stats, "stored_messages"), "stored message");
  /** @type {Record<string, string>} */
  const effects = {
    time: `All jobs from that time on run again, the finished and the dead ones too. The queue has ${messages}.`
      + ` Jobs from before that time that have not run yet are skipped. The group has ${waitingJobs(jobs)}.`,
    start: `All jobs among ${messages} run again, the finished and the dead ones too.`,
    now: `This skips ${waitingJobs(jobs)}. Only messages that come later are jobs.`,
  };
  ask({
    title: `Rewind ${group.name}?`,
    text: (form) => effects[String(form.get("place") ?? "time")],
    verb: "Rewind",
    danger: true,
    fields: (form) => placeFields("To", "time", form),
    async act(form) {
      const { trimmed } = await steer(queue, group, "rewind", { to: readPlace(form) });
      report(trimmed ? "Rewound the group to the oldest message that is left. Retention has deleted earlier ones." : "Rewound the group.");
    },
  });
}

/** @param {Queue} queue @param {Group} group @param {GroupStats | undefined} jobs */
export const removeGroup = (queue, group, jobs) => ask({
  title: `Remove the group ${group.name}?`,
  text: `This stops its workers, and deletes its progress, ${waitingJobs(jobs)} and ${amount(jobs?.dead, "dead job")}. It cannot be undone.`,
  verb: "Remove",
  danger: true,
  act: () => call("DELETE", groupPath(queue, group)),
});

/** @param {string[] | undefined} ids @param {number | undefined} total */
const deadJobs = (ids, total) => (ids ? plural(ids.length, "chosen job") : `${amount(total, "dead job")}, and any that die before you confirm`);

/** @param {string[] | undefined} ids */
const choice = (ids) => (ids ? { ids } : { all: true });

/** @typedef {(queue: Queue, group: Group, ids: string[] | undefined, total: number | undefined, report: Report) => void} DeadJobsQuestion */

/** Without ids it is for all dead jobs. @type {DeadJobsQuestion} */
export const retryDead = (queue, group, ids, total, report) => ask({
  title: `Retry ${ids ? "the chosen" : "all"} dead jobs of ${group.name}?`,
  text: `This gives a new set of attempts to ${deadJobs(ids, total)}.`,
  verb: "Retry",
  act: async () => report(`Retried ${plural((await steer(queue, group, "dead/retry", choice(ids))).jobs, "dead job")}.`),
});

/** Without ids it is for all dead jobs. @type {DeadJobsQuestion} */
export const purgeDead = (queue, group, ids, total, report) => ask({
  title: `Purge ${ids ? "the chosen" : "all"} dead jobs of ${group.name}?`,
  text: `This deletes ${deadJobs(ids, total)}. It cannot be undone.`,
  verb: "Purge",
  danger: true,
  act: async () => report(`Purged ${plural((await steer(queue, group, "dead/purge", choice(ids))).jobs, "dead job")}.`),
});
