// The errors: one class for each of the gateway's codes, and those that a handler throws.

/** A failure. If inDoubt is true, the message or change may have taken effect all the same. */
export class RoqError extends Error {
  code = "error";
  /** @param {string} text */
  constructor(text, inDoubt = false) {
    super(text);
    this.name = new.target.name;
    this.inDoubt = inDoubt;
  }
}

/** A name, a setting or an argument is wrong. */
export class Malformed extends RoqError { code = "malformed"; }
/** The cluster does not know the credentials, or the user lacks a right. */
export class Refused extends RoqError { code = "refused"; }
/** The queue does not exist. */
export class NoQueue extends RoqError { code = "no-queue"; }
/** The group does not exist. */
export class NoGroup extends RoqError { code = "no-group"; }
/** The subscription's name was removed. */
export class NoSubscriber extends RoqError { code = "no-subscriber"; }
/** The key has no last value. */
export class NoMessage extends RoqError { code = "no-message"; }
/** The queue exists already. */
export class Exists extends RoqError { code = "exists"; }
/** The group exists with other settings. */
export class Conflict extends RoqError { code = "conflict"; }
/** The request needs a durable queue. */
export class Transient extends RoqError { code = "transient"; }
/** The request needs a keyed queue. */
export class NotKeyed extends RoqError { code = "not-keyed"; }
/** The request needs a queue that keeps last values. */
export class NoLastValues extends RoqError { code = "no-last-values"; }
/** The message is over a limit. */
export class TooLarge extends RoqError { code = "too-large"; }
/** The queue has no room. */
export class Full extends RoqError { code = "full"; }
/** The job of a call has failed for good. */
export class JobDead extends RoqError { code = "dead"; }
/** No worker or group takes the job of a call. */
export class NoWorker extends RoqError { code = "no-worker"; }
/** The call must name its group. */
export class SeveralGroups extends RoqError { code = "several-groups"; }
/** No answer came in time. */
export class Timeout extends RoqError { code = "timeout"; }
/** A worker stopped before its answers were stored, so those jobs may run again. */
export class AcksLost extends RoqError { code = "acks-lost"; }
/** The gateway has reached a limit. */
export class Busy extends RoqError { code = "busy"; }
/** No host can be reached, or the queue is out of service. */
export class Unavailable extends RoqError { code = "unavailable"; }
/** The client or the subscription is closed. */
export class Closed extends RoqError { code = "closed"; }

/** A subscription has missed messages, and can go on. If dropped is null, nobody has counted. */
export class Gap extends RoqError {
  code = "gap";
  /** @param {number | null} dropped */
  constructor(dropped, rewound = false) {
    super(rewound ? "the name was rewound" : `${dropped ?? "an unknown number of"} messages were missed`);
    this.dropped = dropped;
    this.rewound = rewound;
  }
}

/** Messages of send have failed. Each of failures is a message with its error. */
export class DeliveryError extends RoqError {
  code = "delivery";
  /** @param {import("./messages.js").Failure[]} failures */
  constructor(failures) {
    const doubtful = failures.filter(({ error }) => error.inDoubt).length;
    super(`${failures.length} messages failed, ${doubtful} of them in doubt: ${failures[0].error.message}`, doubtful > 0);
    this.failures = failures;
  }
}

/** A handler throws this to have its job tried again after delayMs. */
export class Retry extends Error {
  /** @param {string} text @param {number} delayMs */
  constructor(text, delayMs) {
    super(text);
    this.delayMs = delayMs;
  }
}

/** A handler throws this to fail its job for good. */
export class Reject extends Error {}
