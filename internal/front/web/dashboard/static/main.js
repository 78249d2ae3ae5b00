// Polls the cluster and draws the page.

import { settleAddress } from "./address.js";
import { fetchCluster, reason } from "./api.js";
import { CHANGED } from "./dialog.js";
import { h, render } from "./dom.js";
import { eventsCard } from "./events.js";
import { clock, plural, visible } from "./format.js";
import { Groups } from "./groups.js";
import { notices } from "./health.js";
import { advance } from "./history.js";
import { hostsCard } from "./hosts.js";
import { known, outdated } from "./known.js";
import { Messages } from "./messages.js";
import { queueCards } from "./queue.js";
import { queuesCard, welcome } from "./queues.js";
import { card, hint } from "./widgets.js";
/** @import {Cluster, Queue} from "./api.js" */

const POLL_MS = 1000;

const page = /** @type {HTMLElement} */ (document.getElementById("page"));
const messages = new Messages(draw);
const groups = new Groups(draw);
/** @type {{cluster?: Cluster, histories: Map<string, import("./history.js").History>, updated: number, failure: string}} */
let state = { histories: new Map(), updated: 0, failure: "" };

/** Ends the pause before the next poll. */
let wake = () => {};

async function keepPolling() {
  for (;;) {
    const woken = new Promise((resolve) => (wake = () => resolve(undefined)));
    await poll();
    await Promise.race([woken, new Promise((resolve) => setTimeout(resolve, POLL_MS))]);
  }
}

async function poll() {
  try {
    const cluster = known(await fetchCluster());
    state = { ...state, cluster, updated: Date.now(), failure: "" };
  } catch (error) {
    state = { ...state, cluster: state.cluster && outdated(state.cluster), failure: reason(error) };
  }
  if (state.cluster) state.histories = advance(state.histories, state.cluster, performance.now());
  queueMicrotask(draw); // A fault in a view must not end the polling.
}

function draw() {
  const { cluster, failure, updated } = state;
  const age = cluster ? ` The last answer came at ${clock(updated)}.` : "";
  const name = cluster ? settleAddress(cluster.queues) : "";
  const queue = cluster?.queues.find((q) => q.name === name);
  const stats = cluster?.stats.find((s) => s.name === name);
  if (queue) groups.follow(queue, stats);
  messages.follow(queue, stats);
  document.title = failure ? "Disconnected · RoQ" : "RoQ";
  render(page, h("div", {},
    h("header", { class: "top" },
      h("img", { src: "icon.svg", alt: "", width: 26, height: 26 }),
      h("strong", {}, "RoQ"),
      h("small", {}, cluster && `${plural(cluster.hosts.length, "host")} · ${plural(cluster.queues.length, "queue")}`),
      h("small", { id: "user" }, cluster?.login && ["Logged in as ", h("b", {}, cluster.login.user)]),
      h("span", { id: "status", class: failure ? "badge lost" : "badge up" }, failure ? "disconnected" : cluster ? "live" : "connecting")),
    h("p", { id: "offline", role: "alert" }, failure && `Disconnected: ${failure}. Trying again.${age}`),
    notices(cluster),
    cluster && clusterView(cluster, name, queue)).children);
}

/** @param {Cluster} cluster @param {string} name @param {Queue | undefined} queue */
function clusterView(cluster, name, queue) {
  const history = queue && state.histories.get(queue.id);
  const absent = cluster.queues.length ? card("absent", "No such queue", [], hint(`There is no queue named ${visible(name)}. Choose one from the list.`)) : welcome(cluster);
  return h("div", { class: state.failure ? "columns stale" : "columns" },
    queuesCard(cluster, state.histories, queue),
    h("main", { key: `queue ${queue?.id}` }, queue && history ? queueCards(cluster, queue, history, groups, messages) : absent),
    h("aside", {}, hostsCard(cluster.hosts), eventsCard(cluster.events)));
}

addEventListener("hashchange", draw);
addEventListener(CHANGED, () => wake());
draw();
keepPolling();
