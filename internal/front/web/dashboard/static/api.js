// The JSON API and its documents.

/**
 * @typedef {{messages_in: number, bytes_in: number, messages_out: number, bytes_out: number, dropped: number}} Traffic
 * @typedef {{id: string, messages_per_second: number}} Publisher
 * @typedef {{id: string, pending_bytes: number, dropped: number}} Subscriber
 * @typedef {{key_parts: number, dedupe_window_ms: number, keep_last: boolean}} Keyed
 * @typedef {{from: number, to: number}} KeyRange
 * @typedef {KeyRange & {exchange: number}} KeyHome
 * @typedef {KeyRange & {source: number, target: number}} KeyMove
 * @typedef {{homes: KeyHome[], move?: KeyMove}} KeyMap
 * @typedef {{hottest?: {key?: string, point: number, share: number}}} KeyLoad
 * @typedef {{id: number, host: string, unknown?: boolean, publishers: number, subscribers: number, per_second: Traffic, pending_bytes: number,
 *   stored_messages?: number, stored_bytes?: number, delayed_messages?: number, expired_messages?: number, groups?: GroupStats[],
 *   keys?: KeyLoad, remembered_ids?: number, duplicates?: number, last_values?: number,
 *   busiest_publishers: Publisher[] | null, slowest_subscribers: Subscriber[] | null}} ExchangeStats
 * @typedef {{name: string, waiting: number, waiting_estimated?: boolean, in_flight: number, dead: number, workers: number,
 *   oldest_ms: number, held_keys?: number, failed?: number, dropped?: number}} GroupStats
 * @typedef {{max_attempts?: number, ack_timeout_ms?: number, min_backoff_ms?: number, max_backoff_ms?: number,
 *   results?: string, all_results?: boolean, dead_to?: string}} GroupSettings
 * @typedef {GroupSettings & {name: string, id: number, prefixes: string[] | null, patterns?: string[], max_attempts: number,
 *   call_attempts?: number, ack_timeout_ms: number, paused?: boolean, ordered?: boolean, hold_on_dead?: boolean}} Group
 * @typedef {{size: number, key?: string, key_base64?: string, payload?: string, payload_base64?: string, publisher?: string,
 *   id?: string, headers?: Record<string, string>, sent?: string, exchange?: number, offset?: number, time?: string, ttl?: string}} Message
 * @typedef {{messages: Message[], next?: string}} MessagePage
 * @typedef {Message & {id: string, message_id?: string, attempts: number, error: string}} DeadJob
 * @typedef {{name: string, unknown?: boolean, lag: number, missed?: number, attached: boolean, standbys?: number}} NamedStats
 * @typedef {{jobs: DeadJob[], next?: string}} DeadPage
 * @typedef {{name: string, unknown?: boolean, publishers?: number, subscribers?: number, per_second?: Traffic,
 *   exchanges: ExchangeStats[] | null, groups?: GroupStats[], named_subscribers?: NamedStats[]}} Stats
 * @typedef {{host: string, state: string, fault?: string}} Replica
 * @typedef {{id: number, host: string, state: string, health: string, reason: string, replicas?: Replica[]}} Exchange
 * @typedef {{replicas: number, max_age_ms: number, max_bytes: number, when_full: string}} Storage
 * @typedef {{name?: string, host?: {cpu_percent: number, ram_percent: number}, exchange?: {bytes_per_minute: number},
 *   queue?: {producers: number, bytes_per_minute: number}, min?: number, max?: number, cooldown_ms?: number}} Rules
 * @typedef {{max: number, after_scale_out_ms: number, before_scale_in_ms: number}} RuleDefaults
 * @typedef {{name: string, id: string, running: boolean, health: string, reason: string, host: string,
 *   exchanges: Exchange[] | null, rules?: Rules, storage?: Storage, groups?: Group[], subscribers?: {name: string}[],
 *   keyed?: Keyed, keys?: KeyMap, rights?: string[]}} Queue
 * @typedef {{name: string, state: string, version: string, monitors: number, exchanges: number,
 *   unknown?: boolean, affects?: string[], cpu_percent?: number, ram_percent?: number, rights?: string[]}} Host
 * @typedef {{level: number, held_back_by: string[] | null, majority: boolean, gcms: {host: string, unreachable?: boolean}[] | null}} Status
 * @typedef {{time: string, kind: string, queue?: string, text: string}} ClusterEvent
 * @typedef {{user: string, cluster: string[], queues: Record<string, string[]>, may_create: boolean}} Login
 * @typedef {{hosts: Host[], queues: Queue[], stats: Stats[], events: ClusterEvent[], status?: Status, statusFailure?: string,
 *   login?: Login, ruleDefaults: RuleDefaults}} Cluster
 */

const POLL_TIMEOUT_MS = 4000;
const CHANGE_TIMEOUT_MS = 60000;
/** A change to millions of jobs or messages takes longer than other requests. The API gives it an hour. */
export const BULK_TIMEOUT_MS = 3600_000;

/** It is not a relative URL, which would inherit a login from the page's, and fetch refuses those. @param {string} path */
export const apiURL = (path) => new URL(`api/${path}`, location.origin + location.pathname).href;

/**
 * Returns a successful response, or throws an Error that is fit to show. If roqd has answered, its cause is the status.
 * @param {string} path @param {RequestInit} options
 */
export async function request(path, options) {
  const response = await fetch(apiURL(path), options).catch((cause) => {
    throw new Error(`roqd at ${location.host} does not answer`, { cause });
  });
  if (response.ok) return response;
  throw new Error((await documentOf(response))?.error ?? `${response.status} ${response.statusText}`, { cause: response.status });
}

/** @param {Response} response */
const documentOf = (response) => (response.headers.get("Content-Type")?.includes("json") ? response.json() : undefined);

/**
 * Makes a request with a body of JSON, and returns the reply's document.
 * @param {string} method @param {string} path @param {object} [body]
 * @returns {Promise<any>}
 */
export const call = async (method, path, body, timeout = CHANGE_TIMEOUT_MS) => documentOf(await request(path, {
  method,
  headers: body && { "Content-Type": "application/json" },
  body: body && JSON.stringify(body),
  signal: AbortSignal.timeout(timeout),
}));

/** @returns {Promise<Cluster>} */
export async function fetchCluster() {
  const get = (/** @type {string} */ path) => call("GET", path, undefined, POLL_TIMEOUT_MS);
  // During an upgrade an older GCM may give no status, and the rest is still worth showing.
  const statusRequest = get("cluster/status").then((status) => ({ status }), (error) => ({ statusFailure: reason(error) }));
  const [cluster, events, status] = await Promise.all([get("cluster"), get("events"), statusRequest]);
  /** @type {Login | undefined} */
  const login = cluster.login;
  return {
    hosts: cluster.hosts.map((/** @type {Host} */ host) => ({ ...host, rights: login?.cluster })),
    queues: cluster.queues.map((/** @type {Queue} */ queue) => ({ ...queue, rights: login?.queues[queue.name] })),
    stats: cluster.stats,
    ruleDefaults: cluster.rule_defaults,
    events,
    login,
    ...status,
  };
}

/** @param {Queue} queue */
export const queuePath = (queue) => `queues/${encodeURIComponent(queue.name)}`;

/** @param {Queue} queue @param {{name: string}} group */
export const groupPath = (queue, group) => `${queuePath(queue)}/groups/${encodeURIComponent(group.name)}`;

/** @param {Host} host */
export const hostPath = (host) => `hosts/${encodeURIComponent(host.name)}`;

/** @param {unknown} error */
export const reason = (error) => (error instanceof Error ? error.message : String(error));

/** @param {unknown} error @param {number} status */
export const hasStatus = (error, status) => error instanceof Error && error.cause === status;
