// The tab of what an instance was granted, and from where.

import { call, poll } from "./api.js";
import { fill, h, table } from "./dom.js";
import { outcome } from "./notices.js";

/** @param {Subject} subject */
export function grants({ row, of, signal }) {
  const [status, body] = [
    outcome("Reading its settings…"),
    h("div", { class: "card", hidden: "" }),
  ];
  const unknown = row.one_off
    ? "It has no proxy to keep its settings, so only the program that opened it knows them."
    : "It has never finished starting.";
  let shown = "";
  poll({
    ask: () => call("grants", { of }),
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
    pause: row.seconds_left === null ? Infinity : 3000,
    signal,
  });
  return h("div", {}, status.node, body);
}
