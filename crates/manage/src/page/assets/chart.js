// Traffic by host over time, as stacked bars. The pointer or the arrow keys pick one for the legend.

import { fill, h, select, write } from "./dom.js";
import { bytes, counted, duration } from "./words.js";

const COLOURS = ["c0", "c1", "c2", "c3", "c4", "c5"];
/** @type {[Measure, string][]} */
const MEASURES = [
  ["bytes", "Bytes"],
  ["connections", "Connections"],
];

/**
 * @param {HTMLElement} spanControl
 * @returns {Part<Chart>}
 */
export function chart(spanControl) {
  const measureControl = select("Measure", MEASURES, () => draw());
  const plot = h("div", {
    class: "plot",
    role: "img",
    tabindex: "0",
    "aria-label": "Traffic by host over time",
  });
  const [top, none] = [h("span", { class: "top" }), h("span", { class: "none" }, "No traffic")];
  const [axis, legend, caption] = [
    h("div", { class: "axis" }),
    h("ul", { class: "legend" }),
    h("small"),
  ];
  /** @type {Map<string, string>} A host keeps its colour for as long as it is shown. */
  const colours = new Map();
  /** @type {Chart | null} */
  let data = null;
  /** @type {number | null} */
  let picked = null;

  const draw = () => {
    if (!data) return;
    const { start, step, refused, untimed } = data;
    const measure = measureControl.value === "bytes" ? "bytes" : "connections";
    const spelled = measure === "bytes" ? bytes : String;
    const layers = coloured(data, colours);
    const stacked = layers.filter(([series]) => measure !== "bytes" || series !== refused);
    const totals = refused.bytes.map((_, bar) =>
      sum(stacked.map(([series]) => series[measure][bar])),
    );
    const most = roundedUp(Math.max(...totals), measure);

    const column = (/** @type {number} */ _total, /** @type {number} */ bar) => {
      const pieces = stacked.map(([series, colour]) => piece(colour, series[measure][bar] / most));
      const marks = [refused.connections[bar] ? "denied" : "", bar === picked ? "picked" : ""];
      return h("div", { class: marks.join(" ") }, ...pieces);
    };
    fill(plot, ...totals.map(column));
    none.hidden = layers.length > 0;
    write(top, layers.length ? spelled(most) : "");
    const time = (/** @type {number} */ bar) => clock(start + bar * step, step);
    fill(
      axis,
      ...[0, 0.5, 1].map((part) => h("span", {}, layers.length > 0 && time(part * totals.length))),
    );

    const amount = (/** @type {number[]} */ bars) => (picked === null ? sum(bars) : bars[picked]);
    const entry = (/** @type {[Series, string]} */ [series, colour]) => {
      const total =
        series === refused ? `${amount(series.connections)}` : spelled(amount(series[measure]));
      return h(
        "li",
        {},
        h("i", { class: colour }),
        h("span", { class: "host" }, series.host),
        h("b", {}, total),
      );
    };
    fill(legend, ...layers.map(entry));
    const older = untimed
      ? `. ${counted(untimed, "older event")} count only in the lists below`
      : "";
    const all = layers.length ? `Each bar is ${duration(step)}${older}` : "";
    write(caption, picked === null ? all : `${time(picked)} to ${time(picked + 1)}`);
  };

  /** @param {number | null} bar */
  const pick = (bar) => {
    const next = bar === null ? null : Math.max(0, Math.min(bar, plot.children.length - 1));
    if (next === picked) return;
    picked = next;
    draw();
  };
  plot.onpointermove = ({ clientX }) => {
    const { left, width } = plot.getBoundingClientRect();
    pick(Math.floor(((clientX - left) / width) * plot.children.length));
  };
  plot.onpointerleave = plot.onblur = () => pick(null);
  plot.onkeydown = ({ key }) => {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[key];
    if (step) pick((picked ?? plot.children.length) + step);
  };

  const controls = h("div", { class: "actions" }, measureControl, spanControl);
  return {
    node: h(
      "section",
      { class: "card chart" },
      h("div", { class: "heading" }, h("h2", {}, "Traffic"), caption, controls),
      h("div", { class: "frame" }, top, none, plot),
      axis,
      legend,
    ),
    show(chart) {
      data = chart;
      draw();
    },
  };
}

/**
 * The series that have anything, each with its class.
 * @param {Chart} chart
 * @param {Map<string, string>} colours
 * @returns {[Series, string][]}
 */
function coloured({ hosts, others, refused }, colours) {
  for (const host of colours.keys()) {
    if (!hosts.some((series) => series.host === host)) colours.delete(host);
  }
  /** @type {[Series, string][]} */
  const layers = hosts.map((series) => {
    const free = COLOURS.find((colour) => ![...colours.values()].includes(colour));
    const colour = colours.get(series.host) ?? free ?? "others";
    colours.set(series.host, colour);
    return [series, colour];
  });
  layers.push([others, "others"], [refused, "refused"]);
  return layers.filter(([series]) => sum(series.bytes) + sum(series.connections) > 0);
}

/**
 * @param {string} colour
 * @param {number} share
 */
function piece(colour, share) {
  if (!share) return null;
  const node = h("i", { class: colour });
  node.style.height = `${share * 100}%`;
  return node;
}

/**
 * @param {number} amount
 * @param {Measure} measure
 */
function roundedUp(amount, measure) {
  const least = Math.max(amount, 1);
  const unit = measure === "bytes" ? 1024 ** Math.floor(Math.log2(least) / 10) : 1;
  const step = unit * 10 ** Math.floor(Math.log10(least / unit));
  return Math.ceil(least / step) * step;
}

/**
 * @param {number} seconds
 * @param {number} step
 */
function clock(seconds, step) {
  const time = new Date(seconds * 1000);
  const isToday = time.toDateString() === new Date().toDateString();
  const day = isToday ? "" : `${time.toLocaleDateString([], { month: "short", day: "numeric" })} `;
  return day + time.toLocaleTimeString([], { timeStyle: step < 60 ? "medium" : "short" });
}

/** @param {number[]} numbers */
function sum(numbers) {
  return numbers.reduce((total, number) => total + number, 0);
}
