// The client of RoQ. Start with connect.

export { Client, connect } from "./client.js";
export * from "./errors.js";
export { Publisher } from "./publisher.js";
export { Subscription } from "./subscription.js";

/** @typedef {import("./client.js").ConnectOptions} ConnectOptions */
/** @typedef {import("./client.js").GroupSettings} GroupSettings */
/** @typedef {import("./client.js").QueueSettings} QueueSettings */
/** @typedef {import("./client.js").SubscribeOptions} SubscribeOptions */
/** @typedef {import("./client.js").WorkOptions} WorkOptions */
/** @typedef {import("./messages.js").Delivery} Delivery */
/** @typedef {import("./messages.js").Job} Job */
/** @typedef {import("./messages.js").Message} Message */
/** @typedef {import("./messages.js").Outgoing} Outgoing */
/** @typedef {import("./messages.js").PublishOptions} PublishOptions */
/** @typedef {import("./messages.js").Receipt} Receipt */
