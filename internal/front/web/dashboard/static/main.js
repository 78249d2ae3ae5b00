// Polls the cluster and draws the page. The address's fragment names the selected queue.

import { fetchCluster, reason } from "./api.js";
import { h, render } from "./dom.js";
import { eventsCard } from "./events.js";
import { clock, plural } from "./format.js";
import { Groups } from "./groups.js";
import { notices } from "./health.js";
import { advance } from "./history.js";
import { hostsCard } from "./hosts.js";
import { known, outdated } from "./known.js";
import { Peek } from "./peek.js";
import { queueCards } from "./queue.js";
import { queuesCard, welcome } from "./queues.js";
import { card, hint } from "./widgets.js";
/** @import {Cluster} from "./api.js" */

const POLL_MS = 1000;

const page = /** @type {HTMLElement} */ (document.getElementById("page"));
const peek = new Peek(draw);
const groups = new Groups(draw);
/** @type {{cluster?: Cluster, histories: Map<string, import("./history.js").History>, updated: number, failure: string}} */
let state = { histories: new Map(), updated: 0, failure: "" };

async function poll() {
  try {
    const cluster = known(await fetchCluster());
    state = { ...state, cluster, updated: Date.now(), failure: "" };
  } catch (error) {
    state = { ...state, cluster: state.cluster && outdated(state.cluster), failure: reason(error) };
  }
  if (state.cluster) state.histories = advance(state.histories, state.cluster, performance.now());
  setTimeout(poll, POLL_MS);
  draw();
}

function draw() {
  const { cluster, failure, updated } = state;
  const age = cluster ? ` The last answer came at ${clock(updated)}.` : "";
  const queue = cluster && selectedQueue(cluster);
  if (queue) groups.follow(queue, cluster.stats.find((s) => s.name === queue.name));
  document.title = failure ? "Disconnected · RoQ" : "RoQ";
  render(page, h("div", {},
    h("header", { class: "top" },
      h("img", { src: "icon.svg", alt: "", width: 26, height: 26 }),
      h("strong", {}, "RoQ"),
      h("small", {}, cluster && `${plural(cluster.hosts.length, "host")} · ${plural(cluster.queues.length, "queue")}`),
      h("span", { id: "status", class: failure ? "badge lost" : "badge up" }, failure ? "disconnected" : cluster ? "live" : "connecting")),
    h("p", { id: "offline", role: "alert" }, failure && `Disconnected: ${failure}. Trying again.${age}`),
    notices(cluster),
    cluster && clusterView(cluster)).children);
}

/** @param {Cluster} cluster */
function selectedQueue(cluster) {
  const name = location.hash.slice(1);
  return name ? cluster.queues.find((q) => q.name === name) : cluster.queues[0];
}

/** @param {Cluster} cluster */
function clusterView(cluster) {
  const name = location.hash.slice(1);
  const queue = selectedQueue(cluster);
  const history = queue && state.histories.get(queue.id);
  const absent = cluster.queues.length ? card("absent", "No such queue", [], hint(`There is no queue named ${name}. Choose one from the list.`)) : welcome(cluster.hosts);
  return h("div", { class: state.failure ? "columns stale" : "columns" },
    queuesCard(cluster, state.histories, queue),
    h("main", { key: `queue ${queue?.id}` }, queue && history ? [...queueCards(cluster, queue, history, groups), peek.card(queue)] : absent),
    h("aside", {}, hostsCard(cluster.hosts), eventsCard(cluster.events)));
}

addEventListener("hashchange", draw);
draw();
poll();
