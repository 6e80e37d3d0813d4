// All instances.

import { lifeActions } from "./actions.js";
import { h, keyed, table, write } from "./dom.js";
import { meter, RESOURCES, stateTag, timeLeft, waitingWords } from "./meters.js";
import { counted } from "./words.js";

/** @returns {Part<Row[]>} */
export function list() {
  const rows = keyed(h("tbody"), (row) => row.name, instanceRow);
  const headings = ["Name", "State", "Time left", ...RESOURCES.map((it) => it[1]), "Actions"];
  const search = h("input", { type: "search", placeholder: "Filter", "aria-label": "Filter" });
  const [count, none] = [
    h("span", { class: "quiet" }),
    h("p", { class: "quiet" }, "No name or image has that in it."),
  ];
  const some = h(
    "div",
    {},
    h("div", { class: "heading" }, h("h1", { tabindex: "-1" }, "Instances"), count, search),
    h("div", { class: "card" }, table(headings, rows.node, "instances"), none),
  );
  const empty = emptyPage();
  /** @type {Row[]} */
  let latest = [];
  const show = (all = latest) => {
    latest = all;
    const wanted = search.value.trim().toLowerCase();
    const found = all.filter((row) =>
      [row.name, ...row.images].join(" ").toLowerCase().includes(wanted),
    );
    rows.show(
      found.sort((a, b) => Number(a.seconds_left === null) - Number(b.seconds_left === null)),
    );
    const running = all.filter((row) => row.seconds_left !== null).length;
    write(count, `${running} running, of ${counted(all.length, "instance")}`);
    [some.hidden, empty.hidden, none.hidden] = [!all.length, all.length > 0, found.length > 0];
  };
  search.oninput = () => show();
  some.onkeydown = (event) => moveAmong([...rows.node.querySelectorAll("a.name")], event);
  return { node: h("div", {}, some, empty), show };
}

/**
 * @param {Row} first
 * @returns {Part<Row>}
 */
function instanceRow(first) {
  const [state, time, actions] = [stateTag(), timeLeft(""), lifeActions(first, ["30m"])];
  const meters = RESOURCES.map(([resource, label]) => meter(resource, label));
  const [about, waiting] = [h("small"), h("span", { class: "tag warn" })];
  const link = h("a", { class: "name", href: `#/${first.name}` }, first.name);
  const cells = [state, time, ...meters, actions].map((part) => h("td", {}, part.node));
  return {
    node: h("tr", {}, h("th", { scope: "row" }, link, waiting, about), ...cells),
    show(row) {
      write(about, [...(row.one_off ? ["one-off"] : []), ...row.images].join(", "));
      write(waiting, waitingWords(row.waiting));
      state.show(row.state);
      time.show(row);
      actions.show(row);
      for (const part of meters) part.show(row.services);
    },
  };
}

/**
 * The arrow keys go from name to name, so that Tab need not pass every button.
 * @param {Element[]} links
 * @param {KeyboardEvent} event
 */
function moveAmong(links, event) {
  const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  const here = links.findIndex((link) => link.closest("tr")?.contains(document.activeElement));
  const next = step && links[here + step];
  if (next instanceof HTMLElement) {
    event.preventDefault();
    next.focus();
  }
}

function emptyPage() {
  const ways = [
    ["manage start demo", "The built-in demo"],
    ["manage start my-app", "The Compose file, Dockerfile or sandbox.yaml in this folder"],
    [
      "manage agent claude --ask",
      "A coding agent on this repository, which asks before each new host",
    ],
  ];
  return h(
    "div",
    { class: "card empty" },
    h("h1", { tabindex: "-1" }, "No instances yet"),
    h("p", {}, "Type one of these in a terminal, and it shows up here."),
    h(
      "dl",
      {},
      ...ways.flatMap(([line, what]) => [h("dt", {}, h("code", {}, line)), h("dd", {}, what)]),
    ),
  );
}
