// The tab of traffic: what waits, the chart, and the hosts.

import { action } from "./actions.js";
import { asCallError, call, poll } from "./api.js";
import { chart } from "./chart.js";
import { fill, h, select, withCode, write } from "./dom.js";
import { reachedHosts, refusedHosts, waitingHosts } from "./hosts.js";
import { outcome } from "./notices.js";
import { counted } from "./words.js";

/** @type {[string, string][]} */
const SPANS = [
  ["", "All time"],
  ["300", "5 minutes"],
  ["3600", "1 hour"],
  ["86400", "24 hours"],
];

/**
 * @param {Subject} subject
 * @param {AbortSignal} signal
 * @returns {View}
 */
export function network(subject, signal) {
  const { name } = subject.row;
  const [waiting, reached, refused] = [waitingHosts(name), reachedHosts(name), refusedHosts(name)];
  const span = select("Time shown", SPANS, () => refresh(false));
  const [bars, status, cut] = [
    chart(span),
    outcome("Reading the audit…"),
    h("p", { class: "quiet" }),
  ];
  const search = h("input", {
    type: "search",
    placeholder: "Filter",
    "aria-label": "Filter refused hosts",
  });
  search.oninput = () => refresh(false);
  const asking = h(
    "section",
    { class: "card asking" },
    h("h2", {}, "Waiting for your answer"),
    waiting.node,
  );
  const body = h(
    "div",
    { class: "stack", hidden: "" },
    asking,
    bars.node,
    h(
      "div",
      { class: "columns" },
      section("Refused", search, refused.node, cut),
      section("Allowed", ...allowForm(name), reached.node),
    ),
  );
  const offline = h(
    "p",
    { class: "card quiet", hidden: "" },
    "It was started with no hosts, so it has no network at all.",
  );
  const refresh = poll({
    ask(afresh) {
      const shown = { span: Number(span.value) || null, search: search.value };
      return call("traffic", { of: subject.of, afresh, ...shown }, signal);
    },
    show(traffic) {
      [body.hidden, offline.hidden] = [!traffic.has_proxy, traffic.has_proxy];
      for (const part of [waiting, reached, refused]) part.show(traffic);
      asking.hidden = !traffic.waiting.length;
      bars.show(traffic.chart);
      const { more_refused: more, dropped } = traffic;
      const notes = [
        more ? `${counted(more, "earlier host")} not shown; the filter finds them.` : "",
        dropped ? `${counted(dropped, "record")} dropped to keep the audit bounded.` : "",
      ];
      write(cut, notes.join(" ").trim());
    },
    onOutcome: status.show,
    pause: () => (subject.row.state === "stopped" ? Infinity : 1000),
    signal,
  });
  addEventListener("acted", () => refresh(), { signal });
  return { node: h("div", {}, status.node, offline, body), refresh };
}

/**
 * @param {string} title
 * @param {HTMLElement} control
 * @param {HTMLElement[]} content
 */
function section(title, control, ...content) {
  const heading = h("div", { class: "heading" }, h("h2", {}, title), control);
  return h("section", { class: "card", "aria-label": title }, heading, ...content);
}

/**
 * @param {string} name
 * @returns {[HTMLElement, HTMLElement]} The form, and what it has to say.
 */
function allowForm(name) {
  const field = h("input", {
    placeholder: "api.example.com",
    "aria-label": "A host to allow",
    autocomplete: "off",
    spellcheck: "false",
  });
  const complaint = h("p", { class: "box bad", role: "alert" });
  field.oninput = () => fill(complaint);
  const add = action("Add", {}, async () => {
    try {
      const said = await call("allow", { name, host: field.value });
      field.value = "";
      fill(complaint);
      return said;
    } catch (error) {
      fill(complaint, ...withCode(asCallError(error).message));
      return undefined;
    }
  });
  return [h("form", { class: "actions" }, field, add), complaint];
}
