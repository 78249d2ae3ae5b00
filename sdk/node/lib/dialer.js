// Finds a host that answers.

import { readFile } from "node:fs/promises";
import { Closed, Malformed, Refused, RoqError, Unavailable } from "./errors.js";
import { Link } from "./link.js";

/** @typedef {{addresses: string[], keys: import("./link.js").Keys, linkTimeoutMs: number}} Target */

const HANDSHAKE_TIMEOUT_MS = 3000;

/** @param {string} host */
export function address(host) {
  const [, name, port = "5200"] = /^([\w.-]+|\[[\w:.%]+\])(?::(\d{1,5}))?$/.exec(host.trim()) ?? [];
  if (!name || Number(port) < 1 || Number(port) > 65535) throw new Malformed(`"${host}" is not HOST or HOST:PORT`);
  return `${name}:${port}`;
}

/** Returns the CURVE keys of a credentials file. @param {string} path */
export async function readKeys(path) {
  const text = await readFile(path, "utf8").catch((error) => {
    throw new Malformed(`cannot read the credentials: ${error.message}`);
  });
  /** @type {any} */
  let file;
  try {
    file = JSON.parse(text);
  } catch {
    throw new Malformed(`the credentials ${path} are not JSON`); // The parser's error could quote a secret.
  }
  /** @param {string} name @returns {string} */
  const key = (name) => {
    if (typeof file?.[name] === "string" && file[name].length === 40) return file[name];
    throw new Malformed(`${path} has no valid ${name}: make a user with roqctl user add`);
  };
  return { curveServerKey: key("curve_server_key"), curvePublicKey: key("curve_public_key"), curveSecretKey: key("curve_secret_key") };
}

/** Opens links. It keeps to one host until that fails. */
export class Dialer {
  /** @type {Set<Link>} */
  #links = new Set();
  closed = false;

  /** @param {Target} target */
  constructor(target) {
    this.target = target;
  }

  /** Tries each host once. */
  async dial() {
    /** @type {Error[]} */
    const errors = [];
    for (const address of [...this.target.addresses]) {
      if (this.closed) throw new Closed("the client is closed");
      try {
        return await this.#open(address);
      } catch (error) {
        errors.push(/** @type {Error} */ (error));
      }
    }
    const kind = errors.some((error) => error instanceof Refused) ? Refused : Unavailable;
    throw new kind(`cannot connect: ${errors.map((error) => error.message).join("; ")}`);
  }

  /** @param {string} address */
  async #open(address) {
    const { keys, linkTimeoutMs } = this.target;
    for (const old of this.#links) if (old.error) this.#links.delete(old);
    const link = new Link(address, keys);
    this.#links.add(link);
    try {
      await link.open(linkTimeoutMs, Math.min(linkTimeoutMs, HANDSHAKE_TIMEOUT_MS));
      return link;
    } catch (error) {
      this.drop(link, new Unavailable(`${address} has not welcomed this client`));
      throw error;
    }
  }

  /** Closes a link that has failed, and tries its host last from now on. @param {Link} link @param {RoqError} error */
  drop(link, error) {
    this.target.addresses.sort((a, b) => Number(a === link.address) - Number(b === link.address));
    link.close(error);
  }

  /** Closes every link. */
  close() {
    this.closed = true;
    for (const link of this.#links) link.close(new Closed("the client is closed", true));
  }
}
