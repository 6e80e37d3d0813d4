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

/**
 * Only opening the tab, or its button, runs the checks: they take containers.
 * @param {Subject} subject
 * @returns {View}
 */
export function verify(subject) {
  const [verdict, body] = [h("div"), h("div")];
  let round = 0;
  /** @param {string} words */
  const say = (words) => {
    round += 1;
    again.hidden = subject.row.seconds_left === null;
    fill(
      verdict,
      h(
        "p",
        { class: "quiet" },
        again.hidden ? "Only an instance that runs can be verified." : words,
      ),
    );
    fill(body);
  };
  const run = async () => {
    say("Checking its isolation…");
    const mine = round;
    const [summary, checks] = again.hidden ? [] : await check(subject.row.name);
    if (!summary || mine !== round) return undefined;
    fill(verdict, summary);
    fill(body, checks);
    return undefined;
  };
  const again = action("Check again", {}, run);
  run();
  const heading = h("div", { class: "heading" }, verdict, h("div", { class: "actions" }, again));
  return {
    node: h("div", { class: "card" }, heading, body),
    refresh: () => say("Its containers have changed since the last check."),
  };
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
