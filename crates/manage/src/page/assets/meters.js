// An instance's state, its time, and what it uses against its limits.

import { h, write } from "./dom.js";
import { bytes, counted, duration } from "./words.js";

/** @type {[Resource, string][]} */
export const RESOURCES = [
  ["cpu", "CPU"],
  ["memory", "Memory"],
  ["disk", "Disk"],
];
const NEARLY_FULL = 0.9;
const LAST_SECONDS = 300;

/**
 * Each service has limits of its own, so of several it shows the one that is nearest to them.
 * @param {Resource} resource
 * @param {string} label
 * @returns {Part<Service[]>}
 */
export function meter(resource, label) {
  const [words, level] = [h("span"), h("i")];
  const bar = h("div", { class: "bar", role: "meter", "aria-label": label }, level);
  const node = h("div", { class: "meter", "data-label": label }, words, bar);
  /** @param {number} amount */
  const spelled = (amount) => (resource === "cpu" ? `${Number(amount.toFixed(2))}` : bytes(amount));
  let shown = "";
  return {
    node,
    show(services) {
      const all = services.map(({ name, usage }) => ({
        name,
        used: null,
        limit: null,
        ...usage?.[resource],
      }));
      const known = all.filter(({ used }) => used !== null);
      const [{ name, used, limit } = { name: "", used: null, limit: null }] = known.sort(
        (a, b) => fraction(b) - fraction(a),
      );
      const unit = resource === "cpu" ? (limit === 1 ? " core" : " cores") : "";
      const of = limit === null ? "" : ` of ${spelled(limit)}`;
      const whose = services.length > 1 ? ` · ${name}` : "";
      const text = used === null ? "–" : `${spelled(used)}${of}${unit}${whose}`;
      if (text === shown) return;
      shown = text;
      write(words, text);
      const part = Math.min(fraction({ used, limit }), 1);
      bar.hidden = used === null || limit === null;
      bar.ariaValueNow = `${Math.round(part * 100)}`;
      bar.classList.toggle("full", part >= NEARLY_FULL);
      level.style.width = `${part * 100}%`;
    },
  };
}

/** @returns {Part<State>} */
export function stateTag() {
  const node = h("span");
  return {
    node,
    show(state) {
      write(node, state);
      node.className = `state ${state}`;
    },
  };
}

/**
 * @param {string} suffix
 * @returns {Part<Row>}
 */
export function timeLeft(suffix) {
  const node = h("span", { class: "time" });
  return {
    node,
    show({ seconds_left }) {
      write(node, seconds_left === null ? "" : duration(seconds_left) + suffix);
      node.classList.toggle("soon", (seconds_left ?? Infinity) < LAST_SECONDS);
    },
  };
}

/** @param {number} hosts */
export function waitingWords(hosts) {
  return hosts ? `${counted(hosts, "host")} waiting` : "";
}

/** @param {Share} share */
function fraction({ used, limit }) {
  return used && limit ? used / limit : 0;
}
