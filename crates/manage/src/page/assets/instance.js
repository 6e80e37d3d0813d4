// One instance: how it stands, and a tab for each thing to look at.

import { lifeActions } from "./actions.js";
import { call, poll } from "./api.js";
import { changes } from "./changes.js";
import { fill, h, keyed, withCode, write } from "./dom.js";
import { grants } from "./grants.js";
import { logs } from "./logs.js";
import { meter, RESOURCES, stateTag, timeLeft } from "./meters.js";
import { network } from "./network.js";
import { verify } from "./verify.js";
import { bytes, sentence } from "./words.js";

/** @type {Map<string, (subject: Subject, signal: AbortSignal) => View>} */
const TABS = new Map(Object.entries({ network, changes, logs, grants, verify }));
/** An instance that has only just changed is most likely about to change again. */
const SETTLING = 900;

/**
 * @param {Row} first
 * @param {AbortSignal} signal
 * @returns {Part<[Row, string]>} It takes the tab's name too.
 */
export function instance(first, signal) {
  const subject = { row: first, of: { name: first.name, revision: first.revision } };
  const [top, panel] = [head(subject, signal), h("div", { class: "panel" })];
  const links = [...TABS.keys()].map((tab) =>
    h("a", { href: `#/${first.name}/${tab}` }, sentence(tab)),
  );
  const waiting = links[0].appendChild(h("span", { class: "tag warn" }));
  const tabs = h("nav", { class: "tabs", "aria-label": "Views" }, ...links);
  /** @type {{name: string, left: AbortController, view: View} | null} */
  let tab = null;
  let [latest, since] = [first.revision, 0];
  signal.addEventListener("abort", () => tab?.left.abort());
  return {
    node: h("div", {}, top.node, tabs, panel),
    show([row, wanted]) {
      subject.row = row;
      if (row.revision !== latest) [latest, since] = [row.revision, performance.now()];
      if (latest !== subject.of.revision && performance.now() - since > SETTLING) {
        subject.of = { name: row.name, revision: latest };
        top.refresh();
        tab?.view.refresh();
      }
      top.show(row);
      write(waiting, row.waiting ? `${row.waiting} waiting` : "");
      const name = TABS.has(wanted) ? wanted : "network";
      if (name === tab?.name) return;
      tab?.left.abort();
      const left = new AbortController();
      tab = { name, left, view: (TABS.get(name) ?? network)(subject, left.signal) };
      for (const link of links) link.ariaCurrent = link.hash.endsWith(`/${name}`) ? "page" : null;
      fill(panel, tab.view.node);
    },
  };
}

/**
 * @param {Subject} subject
 * @param {AbortSignal} signal
 * @returns {Part<Row> & View}
 */
function head(subject, signal) {
  const first = subject.row;
  const [state, time, actions] = [stateTag(), timeLeft(" left"), lifeActions(first, ["30m", "2h"])];
  const services = keyed(h("div", { class: "card services" }), (it) => it.name, serviceMeters);
  const [about, stored, trouble] = [h("span"), h("span"), h("div", { class: "box warn" })];
  const urls = keyed(h("span", { class: "urls" }), String, appLink);
  const title = h("h1", { tabindex: "-1" }, first.name);
  /** @type {State | null} Only a look inside tells that it is unhealthy, or had expired. */
  let examined = null;
  let said = "";
  /** @param {Omit<Condition, "state"> & {state: State | null}} found */
  const showCondition = (found) => {
    examined = found.state;
    write(stored, found.disk_bytes === null ? "" : `${bytes(found.disk_bytes)} of data`);
    const lines = [...found.problems, ...found.remedies.map((it) => `To mend it: ${it}`)];
    trouble.hidden = !lines.length;
    if (said !== lines.join()) fill(trouble, ...lines.map((it) => h("p", {}, ...withCode(it))));
    said = lines.join();
  };
  const nothing = { state: null, problems: [], remedies: [], disk_bytes: null };
  showCondition(nothing);
  const examine = poll({
    ask: () => call("condition", { of: subject.of }, signal),
    show: showCondition,
    onOutcome(error) {
      if (error?.kind === "failed") showCondition({ ...nothing, problems: [error.message] });
    },
    pause: () => (subject.row.seconds_left === null ? Infinity : 10000),
    signal,
  });
  let advice = "";
  const next = h("span");
  return {
    node: h(
      "div",
      {},
      h("div", { class: "heading" }, title, state.node, time.node, actions.node),
      h("p", { class: "about quiet" }, about, urls.node, stored, next),
      services.node,
      trouble,
    ),
    show(row) {
      state.show((row.revision === subject.of.revision && examined) || row.state);
      time.show(row);
      actions.show(row);
      write(about, row.images.join(", "));
      urls.show(row.urls);
      services.show(row.services);
      services.node.hidden = !row.services.some((it) => it.running);
      services.node.classList.toggle("single", row.services.length === 1);
      if (advice !== adviceFor(row)) fill(next, ...withCode(adviceFor(row)));
      advice = adviceFor(row);
    },
    refresh() {
      showCondition(nothing);
      examine();
    },
  };
}

/** @param {Row} row */
function adviceFor({ name, seconds_left, needs_forward }) {
  if (seconds_left === null) return `\`manage start ${name}\` starts it again`;
  return needs_forward ? `\`manage forward ${name}\` serves its ports here` : "";
}

/**
 * @param {Service} first
 * @returns {Part<Service>}
 */
function serviceMeters(first) {
  const meters = RESOURCES.map(([resource, label]) => meter(resource, label));
  const ended = h("small");
  return {
    node: h("div", {}, h("strong", {}, first.name, ended), ...meters.map((part) => part.node)),
    show(service) {
      write(ended, service.running ? "" : "not running");
      for (const part of meters) part.show([service]);
    },
  };
}

/**
 * The app's page gets no handle on ours.
 * @param {string} href
 * @returns {Part<string>}
 */
function appLink(href) {
  return { node: h("a", { href, target: "_blank", rel: "noopener noreferrer" }, href), show() {} };
}
