// Turns the gateway's failures into errors, and decides which are worth another try.

import { setTimeout as sleep } from "node:timers/promises";
import * as errors from "./errors.js";

/** @typedef {{code: string, error?: string, in_doubt?: boolean}} Failure */

/** @type {Map<string, typeof errors.RoqError>} */
const classes = new Map([["displaced", errors.Unavailable]]); // Such a subscription just opens again.
for (const kind of Object.values(errors)) {
  if (kind.prototype instanceof errors.RoqError && kind !== errors.Gap && kind !== errors.DeliveryError) {
    const plain = /** @type {typeof errors.RoqError} */ (kind);
    classes.set(new plain("").code, plain);
  }
}

/** @param {Failure} failure */
export function fromGateway({ code, error = code, in_doubt = false }) {
  return new (classes.get(code) ?? errors.RoqError)(error, in_doubt);
}

/** Returns the same error with another doubt. @param {errors.RoqError} error @param {boolean} inDoubt */
export function withDoubt(error, inDoubt) {
  return fromGateway({ code: error.code, error: error.message, in_doubt: inDoubt });
}

/** Returns what was caught, and throws it again if it is a bug. @param {unknown} caught */
export function expected(caught) {
  if (caught instanceof errors.RoqError) return caught;
  throw caught;
}

/** Reports whether a failure may pass by itself. @param {errors.RoqError} error */
export function isPassing(error) {
  return ["unavailable", "busy", "timeout"].includes(error.code);
}

/** Waits for a random time, so that clients do not all come back at once. */
export function pause() {
  return sleep(100 + 300 * Math.random());
}

/**
 * Pauses if the failure may pass before the deadline, and otherwise throws it.
 * @param {unknown} caught @param {number} deadline
 */
export async function retry(caught, deadline) {
  if (!isPassing(expected(caught)) || performance.now() >= deadline) throw caught;
  await pause();
}
