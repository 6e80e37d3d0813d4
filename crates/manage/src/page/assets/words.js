// Numbers as people read them.

const UNITS = ["B", "KiB", "MiB", "GiB", "TiB"];
/** @type {[string, number][]} */
const SPANS = [
  ["d", 86400],
  ["h", 3600],
  ["m", 60],
  ["s", 1],
];

/** @param {number} amount */
export function bytes(amount) {
  const power = Math.min(Math.floor(Math.log2(Math.max(amount, 1)) / 10), UNITS.length - 1);
  const scaled = amount / 1024 ** power;
  return `${Number(scaled.toFixed(scaled < 10 ? 1 : 0))} ${UNITS[power]}`;
}

/**
 * In its two largest units.
 * @param {number} seconds
 */
export function duration(seconds) {
  const found = SPANS.findIndex(([, length]) => seconds >= length);
  if (found < 0) return "0s";
  const [[unit, length], smaller] = SPANS.slice(found);
  const rest = smaller ? Math.floor((seconds % length) / smaller[1]) : 0;
  return `${Math.floor(seconds / length)}${unit}${rest ? ` ${rest}${smaller[0]}` : ""}`;
}

/**
 * @param {number} milliseconds
 * @param {number} now In seconds.
 */
export function ago(milliseconds, now) {
  const seconds = now - milliseconds / 1000;
  return seconds < 2 ? "now" : `${duration(seconds).split(" ")[0]} ago`;
}

/**
 * @param {number} count
 * @param {string} noun
 */
export function counted(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

/** @param {string} text */
export function sentence(text) {
  return text.charAt(0).toUpperCase() + text.slice(1);
}
