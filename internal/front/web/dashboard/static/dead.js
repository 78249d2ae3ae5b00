// A group's dead jobs, by pages.

import { call, groupPath, hasStatus, reason } from "./api.js";
import { h } from "./dom.js";
import { bytes, dateTime, plural, visible } from "./format.js";
import { headersBox, keyView, payloadBox, textBox } from "./message.js";
import { forAdmin } from "./rights.js";
import { purgeDead, retryDead } from "./steering.js";
import { button, hint } from "./widgets.js";
/** @import {DeadJob, DeadPage, Group, Queue} from "./api.js" */

const PAGE_SIZE = 20;

export class DeadJobs {
  #queue;
  #group;
  #redraw;
  /** The number of dead jobs by the latest figures, if that is known. @type {number | undefined} */
  #total;
  /** The last number that follow has acted on. */
  #knownTotal = 0;
  /** The `after` of each page up to the one that is shown. */
  #trail = [""];
  /** @type {DeadPage | undefined} */
  #page;
  /** The IDs of the chosen jobs, which are all on the page. @type {Set<string>} */
  #chosen = new Set();
  /** Stands for the latest request while it runs. @type {symbol | undefined} */
  #request;
  #failure = "";
  #refused = false;

  /** @param {Queue} queue @param {Group} group @param {() => void} redraw */
  constructor(queue, group, redraw) {
    this.#queue = queue;
    this.#group = group;
    this.#redraw = redraw;
  }

  /**
   * Fetches newly dead jobs while the page has room for them and none is chosen. A full page stays as it is.
   * @param {number | undefined} total
   */
  follow(total) {
    this.#total = total;
    if (total === undefined || this.#request || this.#refused) return;
    const hasGrown = total > this.#knownTotal;
    this.#knownTotal = total;
    if (hasGrown && !this.#page?.next && !this.#chosen.size) this.#load(this.#trail);
  }

  /** Fetches the first page anew. */
  restart() {
    this.#load([""]);
  }

  /** @param {Queue} queue as of the latest poll, with the user's rights @param {(outcome: string) => void} report */
  view(queue, report) {
    const jobs = this.#page?.jobs ?? [];
    /** @type {(question: typeof retryDead, ids?: string[]) => void} */
    const act = (question, ids) => question(this.#queue, this.#group, ids, this.#total, (outcome) => {
      this.#chosen.clear();
      this.#load(ids ? this.#trail : [""]);
      report(outcome);
    });
    const mayHaveJobs = this.#total !== 0 || jobs.length > 0;
    return h("div", { id: "dead", "aria-busy": String(Boolean(this.#request)) },
      h("header", {},
        h("h3", {}, this.#total ? plural(this.#total, "dead job") : "Dead jobs"),
        mayHaveJobs && !this.#refused && h("div", { class: "tools" },
          button("Reload", () => this.#go(this.#trail), "small"),
          forAdmin(queue, button("Retry all", () => act(retryDead), "small")),
          forAdmin(queue, button("Purge all", () => act(purgeDead), "small danger")))),
      h("p", { class: this.#refused ? "hint" : "error", role: "alert" }, visible(this.#failure)),
      jobs.length > 0
        ? [this.#choiceBar(queue, jobs, act), h("ul", { class: "messages" }, jobs.map((job) => this.#jobItem(job))), this.#pager()]
        : !this.#failure && hint(this.#emptyText()));
  }

  #emptyText() {
    if (this.#request) return "Loading…";
    return this.#page || this.#total === 0 ? "None." : "Not known while an Exchange does not report.";
  }

  /** @param {Queue} queue @param {DeadJob[]} jobs @param {(question: typeof retryDead, ids: string[]) => void} act */
  #choiceBar(queue, jobs, act) {
    const ids = [...this.#chosen];
    return h("div", { class: "choice" },
      h("label", { class: "check" }, this.#checkbox(jobs, "Choose all jobs on this page"), ids.length ? `${ids.length} chosen` : "Choose this page"),
      h("div", { class: "tools" },
        forAdmin(queue, h("button", { type: "button", class: "small", disabled: !ids.length, onclick: () => act(retryDead, ids) }, "Retry chosen")),
        forAdmin(queue, h("button", { type: "button", class: "small danger", disabled: !ids.length, onclick: () => act(purgeDead, ids) }, "Purge chosen"))));
  }

  /** @param {DeadJob} job */
  #jobItem(job) {
    const messageID = job.message_id && `ID ${visible(job.message_id)}`;
    const facts = [job.id, messageID, plural(job.attempts, "attempt"), bytes(job.size), job.sent && `sent ${dateTime(job.sent)}`];
    return h("li", { key: job.id },
      h("div", { class: "message-line" },
        h("label", { class: "check" }, this.#checkbox([job], `Choose job ${job.id}`), keyView(job)),
        h("small", {}, facts.filter(Boolean).join(" · "))),
      textBox("last-error", "Error", job.error),
      payloadBox(job),
      headersBox(job));
  }

  /** Returns a box that is checked while all these jobs are chosen. @param {DeadJob[]} jobs @param {string} label */
  #checkbox(jobs, label) {
    const checked = jobs.every((job) => this.#chosen.has(job.id));
    const onchange = () => {
      for (const { id } of jobs) {
        if (checked) this.#chosen.delete(id);
        else this.#chosen.add(id);
      }
      this.#redraw();
    };
    return h("input", { type: "checkbox", "aria-label": label, checked, onchange });
  }

  #pager() {
    const trail = this.#trail;
    const next = this.#page?.next;
    return (trail.length > 1 || next !== undefined) && h("div", { class: "pager" },
      h("button", { type: "button", class: "small", disabled: trail.length === 1, onclick: () => this.#turn(trail.slice(0, -1)) }, "Previous"),
      h("small", {}, `Page ${trail.length}`),
      h("button", { type: "button", class: "small", disabled: !next, onclick: () => this.#turn([...trail, next ?? ""]) }, "Next"));
  }

  /** @param {string[]} trail */
  async #turn(trail) {
    await this.#go(trail);
    document.getElementById("dead")?.scrollIntoView();
  }

  /** @param {string[]} trail */
  #go(trail) {
    const loaded = this.#load(trail);
    this.#redraw();
    return loaded;
  }

  /** Shows the last page of the trail, unless a later request has overtaken this one. @param {string[]} trail @returns {Promise<void>} */
  async #load(trail) {
    const request = Symbol();
    this.#request = request;
    const query = new URLSearchParams({ after: trail.at(-1) ?? "", limit: String(PAGE_SIZE) });
    try {
      /** @type {DeadPage} */
      const page = await call("GET", `${groupPath(this.#queue, this.#group)}/dead?${query}`);
      if (this.#request !== request) return;
      // The last page goes when its jobs do.
      if (!page.jobs.length && trail.length > 1) return await this.#load(trail.slice(0, -1));
      [this.#page, this.#trail, this.#failure] = [page, trail, ""];
      this.#chosen = new Set(page.jobs.map((job) => job.id).filter((id) => this.#chosen.has(id)));
    } catch (error) {
      if (this.#request !== request) return;
      this.#refused = hasStatus(error, 403);
      this.#failure = `The jobs cannot be shown: ${reason(error)}`;
    }
    this.#request = undefined;
    this.#redraw();
  }
}
