// What the cluster did, and why.

import { queueLink } from "./address.js";
import { h } from "./dom.js";
import { dateTime, visible } from "./format.js";
import { badge, card, hint } from "./widgets.js";

const MAX_SHOWN = 100;

/** @param {import("./api.js").ClusterEvent[]} events oldest first */
export function eventsCard(events) {
  const items = events.slice(-MAX_SHOWN).reverse().map((event) => h("li", { key: `${event.time} ${event.queue} ${event.text}` },
    h("div", { class: "spread" },
      h("span", {}, badge(event.kind), " ", event.queue && h("a", { href: queueLink(event.queue) }, event.queue)),
      h("small", {}, h("time", { datetime: event.time }, dateTime(event.time)))),
    visible(event.text)));
  return card("events", "Events", [],
    items.length ? h("ul", { tabindex: 0, "aria-label": "Events, newest first" }, items) : hint("Scaling, moves and failovers appear here, with their reasons."));
}
