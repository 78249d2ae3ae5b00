/** The longest time that setTimeout takes. */
export const MAX_TIMER_MS = 2 ** 31 - 1;

/** Wakes the functions that wait for a change. */
export class Signal {
  /** @type {Set<() => void>} */
  #waiters = new Set();

  notify() {
    for (const wake of this.#waiters) wake();
  }

  /** @returns {Promise<void>} */
  wait(timeoutMs = MAX_TIMER_MS) {
    return new Promise((resolve) => {
      const wake = () => {
        clearTimeout(timer);
        this.#waiters.delete(wake);
        resolve();
      };
      const timer = setTimeout(wake, Math.min(Math.max(timeoutMs, 0), MAX_TIMER_MS));
      this.#waiters.add(wake);
    });
  }
}
