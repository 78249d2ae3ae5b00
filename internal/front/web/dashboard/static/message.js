// How a message is shown, be it stored, passing or a dead job.

import { h } from "./dom.js";
import { bytes, dateTime, visible, visibleLines } from "./format.js";
import { badge } from "./widgets.js";
/** @import {Message} from "./api.js" */
/** @import {Child} from "./dom.js" */

/** @param {string | number} key @param {Message} message @param {Child} [link] */
export function messageItem(key, message, link) {
  const { id, exchange, offset, time, sent, ttl, size } = message;
  const when = time ? dateTime(time) : sent && `sent ${dateTime(sent)}`;
  const facts = [offset && `${exchange}:${offset}`, id && `ID ${visible(id)}`, when, ttl && `TTL ${ttl}`, bytes(size)];
  return h("li", { key },
    h("div", { class: "message-line" },
      keyView(message),
      h("small", { title: message.publisher && `Publisher ${visible(message.publisher)}` }, facts.filter(Boolean).join(" · "), link && [" · ", link])),
    payloadBox(message),
    headersBox(message));
}

/** @param {Message} message */
export function keyView({ key, key_base64 }) {
  if (key_base64) return h("code", {}, badge("base64"), " ", key_base64);
  return key ? h("code", {}, visible(key)) : h("span", { class: "hint" }, "no key");
}

/** @param {Message} message */
export function payloadBox({ payload, payload_base64, size }) {
  const shown = payload_base64 ? atob(payload_base64).length : new TextEncoder().encode(payload).length;
  const caption = `Payload${payload_base64 ? ", in base64" : ""}${shown < size ? `: the first ${bytes(shown)} of ${bytes(size)}` : ""}`;
  return textBox("payload", caption, payload ?? payload_base64 ?? "");
}

/** @param {Message} message */
export function headersBox({ headers }) {
  const lines = Object.entries(headers ?? {}).map(([name, value]) => visible(`${name}: ${value}`));
  return lines.length > 0 && textBox("headers", "Headers", lines.join("\n"));
}

/** @param {string} kind @param {string} caption @param {string} text */
export const textBox = (kind, caption, text) => h("div", { class: kind }, h("small", {}, caption), h("pre", {}, visibleLines(text)));
