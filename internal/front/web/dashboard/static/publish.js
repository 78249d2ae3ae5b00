// The dialog that publishes a test message.

import { queuePath, request } from "./api.js";
import { ask } from "./dialog.js";
import { h } from "./dom.js";
import { visible } from "./format.js";
import { field } from "./widgets.js";
/** @import {Queue} from "./api.js" */

const TIMEOUT_MS = 60000;
const HTTP_TOKEN = /^[\w!#$%&'*+.^`|~-]+$/;

/** @param {Queue} queue @param {() => Promise<unknown>} prepare is called before the message is sent @param {(outcome: string) => void} report */
export const publish = (queue, prepare, report) => ask({
  title: `Publish to ${queue.name}`,
  text: "This is a real message: the queue's subscribers and workers get it.",
  verb: "Publish",
  fields: [
    h("div", { class: "wide" }, field("Key", { name: "key", placeholder: "such as eu.paris" })),
    textArea("Payload", { name: "payload", rows: 4 }),
    textArea("Headers, one on a line", { name: "headers", rows: 2, placeholder: "name: value" }),
    ...(queue.storage ? [
      field("Delay", { name: "delay", placeholder: "none, or such as 10m" }),
      field("TTL", { name: "ttl", placeholder: "none, or such as 1h" }),
    ] : []),
    ...(queue.keyed ? [h("div", { class: "wide" }, field("ID", { name: "message-id", placeholder: "none, or one under which it is stored only once" }))] : []),
  ],
  async act(form) {
    const text = (/** @type {string} */ name) => String(form.get(name) ?? "");
    const headers = readHeaders(text("headers"));
    for (const name of ["delay", "ttl"]) {
      if (text(name).trim()) headers.set(`Roq-${name}`, asBytes(text(name)));
    }
    if (text("message-id")) headers.set("Idempotency-Key", asBytes(text("message-id")));
    await prepare();
    const path = `${queuePath(queue)}/messages?${new URLSearchParams({ key: text("key") })}`;
    const response = await request(path, { method: "POST", headers, body: text("payload"), signal: AbortSignal.timeout(TIMEOUT_MS) });
    report(describeOutcome(queue, await response.json()));
  },
});

/** @param {Queue} queue @param {{exchange: number, offset?: number, duplicate: boolean}} reply */
function describeOutcome(queue, { exchange, offset, duplicate }) {
  if (duplicate) return `This is a duplicate of ${offset ? `${exchange}:${offset}` : "an earlier message"}, so nothing was stored.`;
  if (offset) return `Stored the message as ${exchange}:${offset}.`;
  return queue.storage ? "Stored the message. It appears when it is due." : "Published the message.";
}

/** @param {string} label @param {import("./dom.js").Props} props */
const textArea = (label, props) => h("label", { class: "wide" }, label, h("textarea", { autocapitalize: "off", spellcheck: "false", ...props }));

/** Returns the request's headers for lines of "name: value". @param {string} text */
function readHeaders(text) {
  const headers = new Headers();
  for (const line of text.split(/\r?\n/).filter((l) => l.trim())) {
    const [, name = "", value = ""] = /^\s*(.*?)\s*[:=](.*)$/s.exec(line) ?? [];
    if (!HTTP_TOKEN.test(name)) throw new Error(`“${visible(line)}” is no header. Write a name of letters, digits and dashes, a colon, and the value.`);
    if (headers.has(`Roq-Header-${name}`)) throw new Error(`The header ${name} is given twice.`);
    if (/\p{Cc}/u.test(value.trim())) throw new Error(`The header ${name} has a control character.`);
    headers.set(`Roq-Header-${name}`, asBytes(value.trim()));
  }
  return headers;
}

/** Spells text as its bytes in UTF-8, since fetch sends each character of a header as one byte. @param {string} text */
const asBytes = (text) => Array.from(new TextEncoder().encode(text), (byte) => String.fromCharCode(byte)).join("");
