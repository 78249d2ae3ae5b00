// The JSON API and its documents.

/**
 * @typedef {{messages_in: number, bytes_in: number, messages_out: number, bytes_out: number, dropped: number}} Traffic
 * @typedef {{id: string, messages_per_second: number}} Publisher
 * @typedef {{id: string, pending_bytes: number, dropped: number}} Subscriber
 * @typedef {{id: number, host: string, unknown?: boolean, publishers: number, subscribers: number, per_second: Traffic, pending_bytes: number,
 *   stored_messages?: number, stored_bytes?: number, groups?: GroupStats[],
 *   busiest_publishers: Publisher[] | null, slowest_subscribers: Subscriber[] | null}} ExchangeStats
 * @typedef {{name: string, waiting: number, waiting_estimated?: boolean, in_flight: number, dead: number, workers: number,
 *   oldest_ms: number, failed?: number, dropped?: number}} GroupStats
 * @typedef {{max_attempts?: number, ack_timeout_ms?: number, min_backoff_ms?: number, max_backoff_ms?: number,
 *   results?: string, all_results?: boolean, dead_to?: string}} GroupSettings
 * @typedef {GroupSettings & {name: string, id: number, prefixes: string[] | null, max_attempts: number, call_attempts?: number,
 *   ack_timeout_ms: number, paused?: boolean}} Group
 * @typedef {{id: string, attempts: number, error: string, sent?: string, size: number,
 *   key?: string, key_base64?: string, payload?: string, payload_base64?: string}} DeadJob
 * @typedef {{jobs: DeadJob[], next?: string}} DeadPage
 * @typedef {{name: string, unknown?: boolean, publishers?: number, subscribers?: number, per_second?: Traffic,
 *   exchanges: ExchangeStats[] | null, groups?: GroupStats[]}} Stats
 * @typedef {{host: string, state: string, fault?: string}} Replica
 * @typedef {{id: number, host: string, state: string, health: string, reason: string, replicas?: Replica[]}} Exchange
 * @typedef {{replicas: number, max_age_ms: number, max_bytes: number, when_full: string}} Storage
 * @typedef {{host?: {cpu_percent: number, ram_percent: number}, exchange?: {bytes_per_minute: number},
 *   queue?: {producers: number, bytes_per_minute: number}, min?: number, max?: number, cooldown_ms?: number}} Rules
 * @typedef {{name: string, id: string, running: boolean, health: string, reason: string, host: string,
 *   exchanges: Exchange[] | null, rules?: Rules, storage?: Storage, groups?: Group[]}} Queue
 * @typedef {{name: string, state: string, version: string, monitors: number, exchanges: number,
 *   unknown?: boolean, affects?: string[], cpu_percent?: number, ram_percent?: number}} Host
 * @typedef {{level: number, held_back_by: string[] | null, majority: boolean, gcms: {host: string, unreachable?: boolean}[] | null}} Status
 * @typedef {{time: string, kind: string, queue?: string, text: string}} ClusterEvent
 * @typedef {{key: string, publisher: string, text: string, size: number, binary: boolean}} Message
 * @typedef {{hosts: Host[], queues: Queue[], stats: Stats[], events: ClusterEvent[], status?: Status, statusFailure?: string}} Cluster
 */

const POLL_TIMEOUT_MS = 4000;
const CHANGE_TIMEOUT_MS = 60000;

/**
 * Returns the reply's document, or throws an Error that is fit to show. If roqd has answered, its cause is the status.
 * @param {string} method @param {string} path @param {object} [body]
 * @returns {Promise<any>}
 */
export async function call(method, path, body, timeout = CHANGE_TIMEOUT_MS) {
  // Not a relative URL, which would inherit a login from the page's, and fetch refuses those.
  const response = await fetch(new URL(`api/${path}`, location.origin + location.pathname), {
    method,
    headers: body && { "Content-Type": "application/json" },
    body: body && JSON.stringify(body),
    signal: AbortSignal.timeout(timeout),
  }).catch((cause) => {
    throw new Error(`roqd at ${location.host} does not answer`, { cause });
  });
  const reply = response.headers.get("Content-Type")?.includes("json") ? await response.json() : undefined;
  if (!response.ok) throw new Error(reply?.error ?? `${response.status} ${response.statusText}`, { cause: response.status });
  return reply;
}

/** @returns {Promise<Cluster>} */
export async function fetchCluster() {
  const get = (/** @type {string} */ path) => call("GET", path, undefined, POLL_TIMEOUT_MS);
  // During an upgrade an older GCM may give no status, and the rest is still worth showing.
  const statusRequest = get("cluster/status").then((status) => ({ status }), (error) => ({ statusFailure: reason(error) }));
  const [cluster, events, status] = await Promise.all([get("cluster"), get("events"), statusRequest]);
  return { hosts: cluster.hosts ?? [], queues: cluster.queues ?? [], stats: cluster.stats ?? [], events: events ?? [], ...status };
}

/** @param {Queue} queue */
export const queuePath = (queue) => `queues/${encodeURIComponent(queue.name)}`;

/** @param {Queue} queue @param {{name: string}} group */
export const groupPath = (queue, group) => `${queuePath(queue)}/groups/${encodeURIComponent(group.name)}`;

/** @param {Host} host */
export const hostPath = (host) => `hosts/${encodeURIComponent(host.name)}`;

/** @param {unknown} error */
export const reason = (error) => (error instanceof Error ? error.message : String(error));
