// The tab of `verify`'s report.

import { action } from "./actions.js";
import { asCallError, call } from "./api.js";
import { fill, h, table, withCode } from "./dom.js";
import { sentence } from "./words.js";

/** @type {Map<Grade, string>} The worst first, each with its class. */
const GRADES = new Map([
  ["fail", "tag bad"],
  ["warn", "tag warn"],
  ["pass", "tag good"],
  ["skipped", "tag"],
]);

/** @type {Map<string, Promise<Child[]>>} The last report of each revision, since one costs containers. */
const reports = new Map();

/** @param {Subject} subject */
export function verify({ row, of }) {
  if (row.seconds_left === null) {
    return h("p", { class: "card quiet" }, "Only an instance that runs can be verified.");
  }
  const [verdict, body] = [h("div"), h("div")];
  /** @param {boolean} isAfresh */
  const run = async (isAfresh) => {
    fill(verdict, h("h2", {}, "Checking its isolation…"));
    fill(body);
    const report = (!isAfresh && reports.get(of.revision)) || check(row.name);
    reports.set(of.revision, report);
    const [summary, checks] = await report;
    // A newer run, or this tab opened anew, has taken its place.
    if (reports.get(of.revision) !== report || !body.isConnected) return undefined;
    fill(verdict, summary);
    fill(body, checks);
    return undefined;
  };
  run(false);
  const again = action("Check again", {}, () => run(true));
  return h(
    "div",
    { class: "card" },
    h("div", { class: "heading" }, verdict, h("div", { class: "actions" }, again)),
    body,
  );
}

/**
 * @param {string} name
 * @returns {Promise<Child[]>} The verdict, and the rest.
 */
async function check(name) {
  try {
    const { ok, checks } = await call("verify", { name });
    const graded = [...GRADES.keys()].map((grade) => checks.filter((it) => it.status === grade));
    const totals = [...GRADES.keys()].map((grade, index) => `${graded[index].length} ${grade}`);
    const title = h(
      "h2",
      { class: ok ? "plus" : "minus" },
      ok ? "No check failed" : "Its isolation is not as planned",
    );
    const about = h("small", {}, `${totals.join(", ")}; at ${new Date().toLocaleTimeString()}`);
    const rows = h("tbody", {}, ...graded.flat().map(checkRow));
    return [
      h("div", {}, title, about),
      table(["Result", "Check", "Service", "Saw"], rows, "facts checks"),
    ];
  } catch (error) {
    const why = h("p", { class: "box bad" }, ...withCode(sentence(asCallError(error).message)));
    return [h("h2", { class: "minus" }, "It could not be checked"), why];
  }
}

/** @param {Check} check */
function checkRow({ service, check, status, saw }) {
  const grade = h("td", {}, h("span", { class: GRADES.get(status) ?? "tag" }, status));
  return h(
    "tr",
    {},
    grade,
    h("th", { scope: "row" }, check),
    h("td", { class: "quiet" }, service),
    h("td", {}, saw),
  );
}
