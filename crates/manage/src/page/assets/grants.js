// The tab of what an instance was granted, and from where.

import { call, poll } from "./api.js";
import { fill, h, table } from "./dom.js";
import { outcome } from "./notices.js";

/**
 * @param {Subject} subject
 * @param {AbortSignal} signal
 * @returns {View}
 */
export function grants(subject, signal) {
  const [status, body] = [
    outcome("Reading its settings…"),
    h("div", { class: "card", hidden: "" }),
  ];
  const unknown = subject.row.one_off
    ? "It has no proxy to keep its settings, so only the program that opened it knows them."
    : "It has never finished starting.";
  let shown = "";
  const refresh = poll({
    ask: () => call("grants", { of: subject.of }, signal),
    show(all) {
      if (shown === JSON.stringify(all)) return;
      [shown, body.hidden] = [JSON.stringify(all), false];
      if (!all) return fill(body, h("p", { class: "quiet" }, unknown));
      const rows = all.map(({ key, value, origin }) =>
        h(
          "tr",
          {},
          h("th", { scope: "row" }, key),
          h("td", {}, value),
          h("td", { class: "quiet" }, origin),
        ),
      );
      fill(body, table(["Setting", "Granted", "From"], h("tbody", {}, ...rows), "facts"));
    },
    onOutcome: status.show,
    pause: () => (subject.row.seconds_left === null ? Infinity : 3000),
    signal,
  });
  return { node: h("div", {}, status.node, body), refresh };
}
