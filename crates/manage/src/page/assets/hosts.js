// The lists of hosts, each with the button that changes it. A button is made for one name, for good.

import { action, onceSettled } from "./actions.js";
import { call } from "./api.js";
import { h, keyed, write } from "./dom.js";
import { ago, bytes, counted } from "./words.js";

/**
 * @param {string} name
 * @returns {Part<Traffic>}
 */
export function waitingHosts(name) {
  return hostList("", {
    rowsOf: (traffic) => traffic.waiting,
    keyOf: (row) => row.host,
    buttonsOf: ({ host }) => [allow(name, host, "primary"), revoke(name, host, "Refuse")],
    factsOf: (row, now) => [counted(row.connections, "connection"), `asked ${ago(row.since, now)}`],
  });
}

/**
 * @param {string} name
 * @returns {Part<Traffic>}
 */
export function refusedHosts(name) {
  return hostList("Nothing to show.", {
    rowsOf: (traffic) => traffic.refused,
    keyOf,
    buttonsOf: (row) => (row.name === null ? [] : [allow(name, row.name)]),
    factsOf: (row, now) => [...row.reasons, counted(row.count, "time"), ago(row.last_seen, now)],
  });
}

/**
 * @param {string} name
 * @returns {Part<Traffic>}
 */
export function reachedHosts(name) {
  return hostList("No host is allowed.", {
    rowsOf: (traffic) => traffic.reached,
    keyOf,
    buttonsOf(row) {
      if (row.name === null) return [];
      return [row.is_listed ? revoke(name, row.name, "Revoke") : allow(name, row.name)];
    },
    factsOf(row, now) {
      if (!row.last_seen) return ["not used yet"];
      const amounts = [`${bytes(row.sent)} sent`, `${bytes(row.received)} received`];
      return [
        ...row.reasons,
        counted(row.count, "connection"),
        ...amounts,
        ago(row.last_seen, now),
      ];
    },
  });
}

/**
 * @template {{host: string}} T
 * @param {string} none
 * @param {object} how
 * @param {(traffic: Traffic) => T[]} how.rowsOf
 * @param {(row: T) => string} how.keyOf
 * @param {(row: T) => HTMLElement[]} how.buttonsOf
 * @param {(row: T, now: number) => string[]} how.factsOf
 * @returns {Part<Traffic>}
 */
function hostList(none, { rowsOf, keyOf, buttonsOf, factsOf }) {
  let now = 0;
  /** @type {(first: T) => Part<T>} */
  const make = (first) => {
    const facts = h("small");
    const about = h("div", {}, h("span", { class: "host" }, first.host || "(no name)"), facts);
    const node = h("li", {}, about, h("div", { class: "actions" }, ...buttonsOf(first)));
    return { node, show: (row) => write(facts, factsOf(row, now).join(" · ")) };
  };
  const rows = keyed(h("ul", { class: "hosts", "data-none": none }), keyOf, make, true);
  return {
    node: rows.node,
    show(traffic) {
      now = traffic.now;
      rows.show(rowsOf(traffic));
    },
  };
}

/** @param {HostRow} row */
function keyOf(row) {
  return JSON.stringify([row.host, row.name, row.is_listed]);
}

/**
 * @param {string} name
 * @param {string} host
 */
function allow(name, host, kind = "") {
  const attributes = { class: kind, "aria-label": `Allow ${host}` };
  return onceSettled(action("Allow", attributes, () => call("allow", { name, host })));
}

/**
 * @param {string} name
 * @param {string} host
 * @param {string} verb
 */
function revoke(name, host, verb) {
  return action(verb, { "aria-label": `${verb} ${host}` }, () => call("revoke", { name, host }));
}
