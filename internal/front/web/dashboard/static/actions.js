// The changes that an operator can make to queues and hosts.

import { leaveWhenGone, openWhenListed } from "./address.js";
import { BULK_TIMEOUT_MS, call, hostPath, queuePath } from "./api.js";
import { ask } from "./dialog.js";
import { amount, bytes, plural } from "./format.js";
import { keyedFields, readKeyed } from "./keys.js";
import { total } from "./known.js";
import { readPlace, timeField } from "./place.js";
import { field, selectField } from "./widgets.js";
/** @import {Exchange, Host, Queue, Stats} from "./api.js" */

/** @param {Host[]} hosts */
const hostField = (hosts) => selectField("Host", "host", "",
  [["", "Let RoQ choose"], ...hosts.filter((host) => host.state === "up").map((host) => [host.name, host.name])]);

const kindField = () => selectField("Messages", "kind", "",
  [["", "Transient: passed on, not stored"], ["durable", "Durable: stored on disk"], ["keyed", "Keyed: order by key"]]);

/** @param {Host[]} hosts */
export const createQueue = (hosts) => ask({
  title: "Create a queue",
  text: "A name has letters, digits, dots, dashes and underscores.",
  verb: "Create",
  fields: (form) => [
    field("Name", { name: "name", required: true, maxlength: 128 }), kindField(), hostField(hosts),
    ...(form.get("kind") === "keyed" ? keyedFields() : []),
  ],
  async act(form) {
    const name = String(form.get("name")).trim();
    const kind = form.get("kind");
    await call("POST", "queues", { name, host: form.get("host"), storage: kind ? {} : undefined, keyed: kind === "keyed" ? readKeyed(form) : undefined });
    openWhenListed(name);
  },
});

/** @param {Queue} queue */
export const startQueue = (queue) => ask({
  title: `Start ${queue.name}?`,
  text: "Its Exchanges start, and clients can connect again.",
  verb: "Start",
  act: () => call("POST", `${queuePath(queue)}/start`),
});

/** @param {Queue} queue */
export const stopQueue = (queue) => ask({
  title: `Stop ${queue.name}?`,
  text: "No message passes until you start it again.",
  verb: "Stop",
  danger: true,
  act: () => call("POST", `${queuePath(queue)}/stop`),
});

/** Says what a durable queue stores. @param {Stats | undefined} stats */
function contents(stats) {
  const [size, delayed] = [total(stats, "stored_bytes"), total(stats, "delayed_messages")];
  return `${amount(total(stats, "stored_messages"), "stored message")}${size ? ` (${bytes(size)})` : ""}`
    + (delayed ? ` and ${plural(delayed, "delayed message")}` : "");
}

/** Says what all of a queue's groups hold. @param {Stats | undefined} stats */
function jobs(stats) {
  const sum = (/** @type {"waiting" | "dead"} */ figure) => stats?.groups?.reduce((n, g) => n + g[figure], 0);
  const bound = stats?.groups?.some((g) => g.waiting_estimated) ? "up to " : "";
  return `${bound}${amount(sum("waiting"), "waiting job")} and ${amount(sum("dead"), "dead job")}`;
}

/** @param {Queue} queue @param {Stats | undefined} stats */
function removalText(queue, stats) {
  if (!queue.storage) return "It stores no messages. Its clients are disconnected, and its Exchanges and rules are deleted.";
  const parts = [
    queue.groups?.length && `${plural(queue.groups.length, "group")} with ${jobs(stats)}`,
    queue.subscribers?.length && plural(queue.subscribers.length, "named subscriber"),
    queue.keyed?.keep_last && amount(total(stats, "last_values"), "last value"),
    "its Exchanges and its rules",
  ].filter(Boolean);
  return `This deletes ${contents(stats)}, and any that come before you confirm. It also deletes ${parts.join(", ")}, and disconnects its clients.`;
}

/** The queue's ID keeps a queue that was created anew meanwhile. @param {Queue} queue @param {Stats | undefined} stats */
export const removeQueue = (queue, stats) => ask({
  title: `Remove ${queue.name}?`,
  text: `${removalText(queue, stats)} This cannot be undone.`,
  verb: "Remove",
  danger: true,
  async act() {
    await call("DELETE", `${queuePath(queue)}?${new URLSearchParams({ id: queue.id })}`);
    leaveWhenGone(queue.name);
  },
});

/** @param {Queue} queue @param {Stats | undefined} stats @param {(outcome: string) => void} report */
export const purgeQueue = (queue, stats, report) => ask({
  title: `Purge ${queue.name}?`,
  text: (form) => (form.get("place") === "time"
    ? `This deletes the messages that were stored before that time. The queue has ${contents(stats)}.`
    : `This deletes ${contents(stats)}, and any that come before you confirm.`)
    + " Waiting jobs among them go too, and subscribers that have not read them get a gap. It cannot be undone.",
  verb: "Purge",
  danger: true,
  fields: (form) => [
    selectField("Which messages", "place", "", [["", "All"], ["time", "Those before a time"]]),
    ...(form.get("place") === "time" ? [timeField()] : []),
  ],
  async act(form) {
    const choice = form.get("place") ? { before: readPlace(form) } : { all: true };
    const { messages, delayed } = await call("POST", `${queuePath(queue)}/purge?${new URLSearchParams({ id: queue.id })}`, choice, BULK_TIMEOUT_MS);
    report(`Purged ${plural(messages, "stored message")}${delayed ? ` and ${plural(delayed, "delayed message")}` : ""}.`);
  },
});

/** @param {Queue} queue @param {Host[]} hosts */
export const addExchange = (queue, hosts) => ask({
  ...(queue.keyed
    ? { title: `Split the keys of ${queue.name}?`, text: "Another Exchange takes over part of a range. Each key keeps its order.", verb: "Split" }
    : { title: `Add an Exchange to ${queue.name}?`, text: "It takes publishers once the subscribers have attached to it.", verb: "Add" }),
  fields: [hostField(hosts)],
  act: (form) => call("POST", `${queuePath(queue)}/exchanges`, { host: form.get("host") }),
});

/** @param {Queue} queue */
function retirementText(queue) {
  if (!queue.storage) return "Its publishers move to the other Exchanges first.";
  return `It is sealed: ${queue.keyed ? "a neighbour takes over its keys" : "its publishers move to the other Exchanges"}, and it goes when retention has emptied it.`;
}

/** @param {Queue} queue @param {Exchange} exchange */
export const removeExchange = (queue, exchange) => ask({
  title: `${queue.keyed ? "Merge" : "Remove"} Exchange ${exchange.id} of ${queue.name}?`,
  text: retirementText(queue),
  verb: queue.keyed ? "Merge" : "Remove",
  danger: true,
  act: () => call("DELETE", `${queuePath(queue)}/exchanges/${exchange.id}`),
});

/** @param {Host} host */
export const drainHost = (host) => ask({
  title: `Drain ${host.name}?`,
  text: host.state === "up"
    ? "Its Monitors and Exchanges move to other hosts, and it gets no more until you resume it."
    : "Its replicas are rebuilt on other hosts, where most of an Exchange's are up. If it comes back, it gets no work until you resume it.",
  verb: "Drain",
  danger: true,
  act: () => call("POST", `${hostPath(host)}/drain`),
});

/** @param {Host} host */
export const resumeHost = (host) => ask({
  title: `Resume ${host.name}?`,
  text: "It can be given Monitors and Exchanges again.",
  verb: "Resume",
  act: () => call("POST", `${hostPath(host)}/resume`),
});

/** @param {Host} host */
export const removeHost = (host) => ask({
  title: `Remove ${host.name}?`,
  text: "The cluster forgets this host.",
  verb: "Remove",
  danger: true,
  act: () => call("DELETE", hostPath(host)),
});
