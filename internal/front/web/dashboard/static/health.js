// The health that the GCM reports, and its notices about the whole cluster.

import { h } from "./dom.js";
import { visible } from "./format.js";
/** @import {Cluster, Exchange, Queue} from "./api.js" */

/** @param {Queue} queue */
export const healthReason = ({ health, reason }) => h("p", { class: `reason ${health}` }, visible(reason));

/** Returns the word to show for an Exchange. Its state is only the desired one, so bad health replaces it. @param {Exchange} exchange */
export const condition = ({ state, health }) => (health === "ok" || state === "starting" ? state : health);

/** @param {Cluster | undefined} cluster */
export function notices(cluster) {
  const { status, statusFailure } = cluster ?? {};
  const silent = (status?.gcms ?? []).filter((gcm) => gcm.unreachable).map((gcm) => gcm.host);
  const holding = status?.held_back_by ?? [];
  return h("div", { id: "notices", role: "alert" },
    status && !status.majority && notice("majority", "The GCM has no majority. Nothing can change or fail over until most GCMs run."
      + (silent.length ? ` No answer from ${silent.join(", ")}.` : "")),
    holding.length > 0 && notice("level",
      `The cluster is held at level ${status?.level} by ${holding.join(", ")}. Upgrade and start each, or remove it.`),
    statusFailure ? notice("no-status", `The GCM's majority and the cluster's level are not known: ${statusFailure}`) : undefined);
}

/** @param {string} id @param {string} text */
const notice = (id, text) => h("p", { key: id, id }, visible(text));
