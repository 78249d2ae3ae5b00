// Writes each step of each order to ledger.txt, once: node ledger.mjs HOSTS

import { appendFileSync, readFileSync } from "node:fs";
import { connect } from "roq";

// After a crash the last messages come again, so the ledger skips the lines that it has.
const written = new Set(readFileSync("ledger.txt", { encoding: "utf8", flag: "a+" }).split("\n"));

const client = await connect(process.argv[2]);
for await (const status of await client.subscribe("status", { name: "ledger", start: "start" })) {
  /** @type {string[]} */
  const steps = JSON.parse(status.payload.toString());
  const line = `${status.key} ${steps.length} ${steps.at(-1)}`;
  if (!written.has(line)) {
    appendFileSync("ledger.txt", line + "\n", { flush: true });
    written.add(line);
  }
}
