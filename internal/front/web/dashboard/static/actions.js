// The changes that an operator can make to queues and hosts.

import { call, hostPath, queuePath } from "./api.js";
import { ask } from "./dialog.js";
import { field, selectField } from "./widgets.js";
/** @import {Exchange, Host, Queue} from "./api.js" */

/** @param {Host[]} hosts */
const hostField = (hosts) => selectField("Host", "host", "",
  [["", "Let RoQ choose"], ...hosts.filter((host) => host.state === "up").map((host) => [host.name, host.name])]);

const kindField = () => selectField("Messages", "durable", "", [["", "Transient: passed on, not stored"], ["yes", "Durable: stored on disk"]]);

/** @param {Host[]} hosts */
export const createQueue = (hosts) => ask({
  title: "Create a queue",
  text: "A name has letters, digits, dots, dashes and underscores.",
  verb: "Create",
  fields: [field("Name", { name: "name", required: true, maxlength: 128 }), kindField(), hostField(hosts)],
  async act(form) {
    const name = String(form.get("name")).trim();
    await call("POST", "queues", { name, host: form.get("host"), storage: form.get("durable") ? {} : undefined });
    location.hash = name;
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

/** @param {Queue} queue */
export const removeQueue = (queue) => ask({
  title: `Remove ${queue.name}?`,
  text: `Its clients are disconnected, and its ${queue.storage ? "stored messages, " : ""}Exchanges and rules are deleted. This cannot be undone.`,
  verb: "Remove",
  danger: true,
  act: () => call("DELETE", queuePath(queue)),
});

/** @param {Queue} queue @param {Host[]} hosts */
export const addExchange = (queue, hosts) => ask({
  title: `Add an Exchange to ${queue.name}?`,
  text: "It takes publishers once the subscribers have attached to it.",
  verb: "Add",
  fields: [hostField(hosts)],
  act: (form) => call("POST", `${queuePath(queue)}/exchanges`, { host: form.get("host") }),
});

/** @param {Queue} queue @param {Exchange} exchange */
export const removeExchange = (queue, exchange) => ask({
  title: `Remove Exchange ${exchange.id} of ${queue.name}?`,
  text: queue.storage
    ? "It is sealed: its publishers move to the other Exchanges, and it goes when retention has emptied it."
    : "Its publishers move to the other Exchanges first.",
  verb: "Remove",
  danger: true,
  act: () => call("DELETE", `${queuePath(queue)}/exchanges/${exchange.id}`),
});

/** @param {Host} host */
export const drainHost = (host) => ask({
  title: `Drain ${host.name}?`,
  text: "Its Monitors and Exchanges move to other hosts, and it gets no more until you resume it.",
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
