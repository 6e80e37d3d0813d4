// The tab of the apps' output. It follows the end, and holds still while the user reads further up.

import { call, poll } from "./api.js";
import { fill, h, select, withCode } from "./dom.js";
import { outcome } from "./notices.js";

const MAX_LINES = 2000;
const NEAR_THE_END = 24;
const NO_LOG = "A sandbox of `run`, `mcp` or Python keeps no log. Its output goes to its caller.";

/**
 * @param {Subject} subject
 * @param {AbortSignal} signal
 * @returns {View}
 */
export function logs(subject, signal) {
  if (subject.row.one_off) {
    return { node: h("p", { class: "card quiet" }, ...withCode(NO_LOG)), refresh: () => {} };
  }
  const status = outcome("Reading the log…");
  const screen = h("div", {
    class: "card log",
    role: "log",
    tabindex: "0",
    "aria-label": "Output",
    "aria-live": "off",
  });
  const [chooser, resume] = [
    h("span"),
    h("button", { class: "resume", hidden: "" }, "Follow the end"),
  ];
  /** @type {string | null} */
  let service = null;
  /** @type {LogPlace | null} */
  let after = null;
  const isAtEnd = () => screen.scrollHeight - screen.scrollTop - screen.clientHeight < NEAR_THE_END;
  const toEnd = () => screen.scrollTo(0, screen.scrollHeight);

  /** @param {string} chosen */
  const choose = (chosen) => {
    [service, after, resume.hidden] = [chosen || null, null, true];
    fill(screen);
    refresh();
  };
  /** @param {Logs} logs */
  const show = ({ services, replaces, lines, place }) => {
    if (services.length > 1 && !chooser.firstChild) {
      const named = services.map((it) => /** @type {[string, string]} */ ([it, it]));
      fill(chooser, select("Service", [["", "All services"], ...named], choose));
    }
    after = place;
    if (replaces) fill(screen);
    const isMixed = services.length > 1 && !service;
    screen.append(
      ...lines.map(([from, line]) => h("div", {}, isMixed && h("b", {}, `${from} `), line)),
    );
    for (let over = screen.children.length - MAX_LINES; over > 0; over--)
      screen.firstChild?.remove();
    if (lines.length) toEnd();
  };
  const refresh = poll({
    ask: async () => resume.hidden && call("logs", { of: subject.of, service, after }, signal),
    show: (logs) => logs && resume.hidden && show(logs),
    onOutcome: status.show,
    pause: () => (subject.row.state === "stopped" ? Infinity : 400),
    signal,
  });
  screen.onscroll = () => {
    const wasHeld = !resume.hidden;
    resume.hidden = isAtEnd();
    if (wasHeld && resume.hidden) refresh();
  };
  resume.onclick = () => {
    toEnd();
    screen.focus();
  };
  return { node: h("div", { class: "stack logs" }, status.node, chooser, screen, resume), refresh };
}
