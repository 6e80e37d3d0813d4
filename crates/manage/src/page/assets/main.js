// Begins here: keeps the list of instances fresh, and shows the view that the address names.

import { call, poll, shareToken, takeToken } from "./api.js";
import { fill, h, withCode, write } from "./dom.js";
import { instance } from "./instance.js";
import { list } from "./list.js";
import { waitingWords } from "./meters.js";
import { notices } from "./notices.js";
import { sentence } from "./words.js";

/** The list has not come for so long that what is shown may mislead. */
const STALE = 5000;
const REMEDIES = {
  unreachable: " Run it again, and open the URL that it prints.",
  token: " Open the URL that `manage ui` printed, with all that follows the #.",
};

const [view, lost] = [h("main"), h("p", { class: "box bad lost", role: "alert", hidden: "" })];
const [waiting, pulse] = [h("a", { class: "tag warn" }), h("small", { class: "pulse" })];
const home = h(
  "a",
  { class: "home", href: "#/", "aria-label": "Paddock" },
  h("img", { src: "/icon.svg", alt: "" }),
  h("span", {}, "Paddock"),
);
const place = h("span", { class: "place" });
const all = list();
/** @type {Row[] | null} */
let rows = null;
/** @type {{key: string, left: AbortController, part: Part<[Row, string]> | null} | null} */
let current = null;
let [trouble, hasToken, slow] = ["", false, 0];

function show() {
  if (!rows) return;
  const [name = "", tab = ""] = location.hash.split("/").slice(1);
  const row = rows.find((it) => it.name === name);
  const key = `${name} ${Boolean(row)}`;
  const isNew = current?.key !== key;
  if (!current || isNew) {
    current?.left.abort();
    const left = new AbortController();
    current = { key, left, part: row ? instance(row, left.signal) : null };
    const gone = h(
      "p",
      { class: "card" },
      "There is no instance of that name. ",
      h("a", { href: "#/" }, "See all"),
    );
    fill(view, current.part?.node ?? (name ? gone : all.node));
    fill(place, row ? h("a", { href: "#/" }, "All instances") : null);
  }
  if (row) current.part?.show([row, tab]);
  else all.show(rows);
  if (isNew) [...view.querySelectorAll("h1")].find((it) => it.offsetParent)?.focus();

  const asking = rows.filter((it) => it.waiting);
  const hosts = asking.reduce((total, it) => total + it.waiting, 0);
  write(waiting, waitingWords(hosts));
  waiting.hidden = !hosts;
  waiting.href = asking.length === 1 ? `#/${asking[0].name}/network` : "#/";
  document.title = `${hosts ? `(${hosts}) ` : ""}${row ? `${row.name} · ` : ""}Paddock`;
}

/** @param {import("./api.js").CallError | null} error */
function showConnection(error) {
  clearTimeout(slow);
  hasToken = !error || error.kind === "failed";
  write(pulse, error ? "Not live" : "Live");
  document.body.classList.toggle("stale", error !== null);
  const remedy =
    error?.kind === "unreachable" || error?.kind === "token" ? REMEDIES[error.kind] : "";
  const words = error ? sentence(error.message) + remedy : "";
  if (words !== trouble) fill(lost, ...withCode(words));
  [trouble, lost.hidden] = [words, !error];
}

function listInstances() {
  clearTimeout(slow);
  slow = setTimeout(() => {
    write(pulse, "Waiting for an answer");
    document.body.classList.add("stale");
  }, STALE);
  return call("instances", {});
}

takeToken();
fill(document.body, h("header", {}, home, place, waiting, pulse), lost, view, notices);
const refresh = poll({
  ask: listInstances,
  show(latest) {
    rows = latest;
    show();
  },
  onOutcome: showConnection,
  pause: () => 1000,
  hiddenPause: 10000,
});
shareToken(() => hasToken, refresh);
addEventListener("acted", () => refresh());
addEventListener("hashchange", () => {
  takeToken();
  show();
  if (!hasToken) refresh();
});
addEventListener("keydown", (event) => {
  const search = view.querySelector("input[type=search]");
  if (event.key !== "/" || event.target instanceof HTMLInputElement) return;
  event.preventDefault();
  if (search instanceof HTMLElement) search.focus();
});
