// Changed files and their lines.

import { h } from "./dom.js";
import { counted, sentence } from "./words.js";

/** Beyond so many lines of one list, files begin closed. */
const OPEN_LINES = 800;
const KINDS = new Map(Object.entries({ "+": "added", "-": "removed", "\\": "remark" }));
const NO_LINES = {
  binary: "It is not text, or is larger than 1 MiB.",
  too_long: "The change is too long to show here.",
  withheld: "Not shown, since your version may hold a secret or cannot be read.",
};

/**
 * @param {ReviewedFiles} files
 * @param {(file: FileReview) => Child} [footOf] What follows a file's lines.
 */
export function fileList({ shown, more }, footOf = () => null) {
  let room = OPEN_LINES;
  const items = shown.map((file) => {
    const { diff, caution } = file;
    const length =
      diff.kind === "lines" ? diff.hunks.reduce((all, it) => all + it.lines.length, 0) : 0;
    const isOpen = length + 5 <= room;
    if (isOpen) room -= length + 5;
    const reason = caution && h("p", { class: "reason" }, `${sentence(caution.reason)}.`);
    return expandable("file", fileSummary(file), isOpen, () => [reason, lines(diff), footOf(file)]);
  });
  const rest =
    more > 0 && h("p", { class: "quiet" }, `${counted(more, "more file")} not shown here.`);
  return h("div", { class: "files" }, h("div", {}, ...items), rest);
}

/**
 * Its content is made when it is first opened.
 * @param {string} kind
 * @param {Child[]} summary
 * @param {boolean} isOpen
 * @param {() => Child[]} content
 */
export function expandable(kind, summary, isOpen, content) {
  const node = h("details", { class: kind }, h("summary", {}, ...summary));
  const make = () => {
    if (node.open && node.children.length === 1) node.append(h("div", {}, ...content()));
  };
  node.ontoggle = make;
  node.open = isOpen;
  make();
  return node;
}

/**
 * @param {FileReview} file
 * @returns {Child[]}
 */
function fileSummary({ path, change, from, becomes, caution, diff }) {
  const counts = diff.kind === "lines" && [
    h("span", { class: "plus" }, `+${diff.added}`),
    h("span", { class: "minus" }, `−${diff.removed}`),
  ];
  return [
    caution &&
      h("span", { class: caution.kind === "conflict" ? "tag bad" : "tag warn" }, caution.kind),
    h("span", { class: "path" }, from === null ? path : `${from} → ${path}`),
    h("small", {}, becomes ? `${change}, now ${becomes}` : change),
    h("span", { class: "counts" }, ...(counts || ["not shown"])),
  ];
}

/** @param {Diff} diff */
function lines(diff) {
  if (diff.kind !== "lines") return h("p", { class: "quiet" }, NO_LINES[diff.kind]);
  if (!diff.hunks.length) return h("p", { class: "quiet" }, "No line differs.");
  return h("div", { class: "diff" }, ...diff.hunks.map(hunk));
}

/** @param {Hunk} hunk */
function hunk({ old_start, new_start, lines }) {
  let [before, after] = [old_start, new_start];
  const rows = lines.map((line) => {
    const kind = KINDS.get(line[0]) ?? "same";
    const numbers = [
      kind === "same" || kind === "removed" ? `${before++}` : "",
      kind === "same" || kind === "added" ? `${after++}` : "",
    ];
    const margin = [...numbers, line[0]].map((text) => h("span", {}, text));
    return h("div", { class: kind }, ...margin, h("code", {}, line.slice(1)));
  });
  return h("div", { class: "hunk" }, ...rows);
}
