// The tab of the workspace: what a pull would bring, and the pull.

import { action, onceSettled } from "./actions.js";
import { asCallError, call, poll } from "./api.js";
import { expandable, fileList } from "./diff.js";
import { fill, h, select, withCode } from "./dom.js";
import { outcome } from "./notices.js";
import { counted } from "./words.js";

const PAUSE = 3000;

/**
 * @param {Subject} subject
 * @param {AbortSignal} signal
 * @returns {View}
 */
export function changes(subject, signal) {
  const { name } = subject.row;
  const [status, body] = [
    outcome("Comparing the workspace with your folder…"),
    h("div", { class: "stack" }),
  ];
  const result = h("div", { hidden: "", tabindex: "-1" });
  const newer = h("button", { hidden: "" }, "Show newer work");
  /** @type {string | null} */
  let service = null;
  /** A review is replaced only by the user's word, so that no text changes while it is read. */
  let [shown, isReplaceable] = ["", true];

  /** @type {(work: Work, key: PullKey) => Promise<undefined>} */
  const pull = async (work, key) => {
    try {
      const { is_complete, lines } = await call("pull", { name, service: work.service, ...key });
      const title = is_complete
        ? "Pulled. `manage undo` in your folder takes it back."
        : "Not all of it came.";
      showResult(
        is_complete ? "good" : "bad",
        lines.length ? title : "Nothing has changed.",
        lines,
      );
    } catch (error) {
      if (asCallError(error).kind !== "outdated") throw error;
      showResult(
        "warn",
        "Nothing was pulled, since the work has changed. Here is what it is now.",
        [],
      );
    }
    replace();
    return undefined;
  };
  /** @type {(kind: string, title: string, lines: string[]) => void} */
  const showResult = (kind, title, lines) => {
    [result.className, result.hidden] = [`box ${kind}`, false];
    fill(
      result,
      h("p", {}, ...withCode(title)),
      lines.length > 0 && h("pre", {}, lines.join("\n")),
    );
    result.focus();
  };
  const replace = () => {
    isReplaceable = true;
    refresh();
  };
  newer.onclick = replace;

  /** @param {Work | null} work */
  const show = (work) => {
    const json = JSON.stringify(work);
    service = work?.service ?? null;
    newer.hidden = isReplaceable || json === shown;
    if (isReplaceable && json !== shown) {
      shown = json;
      /** @param {string} chosen */
      const choose = (chosen) => {
        service = chosen;
        replace();
      };
      fill(
        body,
        ...(work
          ? review(work, newer, choose, (key) => pull(work, key))
          : [noWorkspace(subject.row)]),
      );
    }
    isReplaceable &&= !work || isEmpty(work.review);
  };
  // Each look at a service that does not run costs a container.
  const isLive = () =>
    subject.row.services.some((it) => it.running && (service ?? it.name) === it.name);
  const refresh = poll({
    ask: () => call("review", { of: subject.of, service }, signal),
    show,
    onOutcome: status.show,
    pause: () => (isLive() && shown !== "null" ? PAUSE : Infinity),
    signal,
  });
  return { node: h("div", { class: "stack" }, status.node, result, body), refresh };
}

/**
 * @param {Work} work
 * @param {HTMLElement} newer
 * @param {(service: string) => void} choose
 * @param {(key: PullKey) => Promise<undefined>} pull
 * @returns {Child[]}
 */
function review({ folder, service, services, review }, newer, choose, pull) {
  const { digest, branches, files, left, notes } = review;
  const commits = branches.reduce((all, it) => all + commitsOf(it), 0);
  const changed = files.shown.length + files.more;
  const amounts = [
    commits && counted(commits, "commit"),
    changed && counted(changed, "uncommitted file"),
  ];
  const brings = amounts.filter(Boolean).join(" and ");
  const chooser = select(
    "Service",
    services.map((it) => [it, it]),
    choose,
  );
  chooser.value = service;
  const canPull = branches.length > 0 || changed > 0;
  const all = canPull && onceSettled(action("Pull", { class: "primary" }, () => pull({ digest })));
  const lists = [files, ...branches.flatMap((it) => [it.files, it.merged])];
  const unseen = lists.reduce((all, it) => all + unseenIn(it), 0);
  const place = `into ${folder}${unseen ? `. The lines of ${counted(unseen, "file")} are not shown.` : ""}`;

  /** @param {FileReview} file */
  const byName = ({ path, by_name }) => {
    if (!by_name) return null;
    const button = action("Pull this file", { "aria-label": `Pull ${path}` }, () => pull(by_name));
    return h("p", {}, onceSettled(button));
  };
  return [
    h(
      "div",
      { class: "card heading" },
      h(
        "div",
        {},
        h("h2", {}, canPull ? `${brings || "A branch"} to pull` : "Nothing to pull"),
        h("small", {}, place),
      ),
      h("div", { class: "actions" }, newer, services.length > 1 && chooser, all),
    ),
    left.shown.length > 0 &&
      section(
        "Left behind by a pull",
        "A held file comes only by its own button or name.",
        fileList(left, byName),
      ),
    ...branches.map(branch),
    changed > 0 &&
      section("Not committed", "A pull writes these into your folder.", fileList(files)),
    notes.length > 0 &&
      section("Also left behind", "", h("pre", { class: "card" }, notes.join("\n"))),
  ];
}

/** @param {BranchReview} branch */
function branch(branch) {
  const { name, repository, files, merged, commits, older_commits } = branch;
  const place = repository ? `${name} in ${repository}` : name;
  const items = commits.map(({ id, author, message, is_flagged, files }) => {
    const [subject, ...more] = message.split("\n");
    const summary = [
      is_flagged && h("span", { class: "tag warn" }, "flagged"),
      h("span", { class: "subject" }, subject),
      h("small", {}, `${id.slice(0, 7)} · ${author}`),
    ];
    const rest = more.join("\n").trim();
    return expandable("commit", summary, false, () => [
      rest && h("pre", {}, rest),
      fileList(files),
    ]);
  });
  return section(
    `${counted(commitsOf(branch), "commit")} for ${place}`,
    "A pull only moves that ref. Merging is up to you, and holds nothing back.",
    h("div", { class: "files" }, h("div", {}, ...items)),
    older_commits > 0 &&
      h("p", { class: "quiet" }, `${counted(older_commits, "older commit")} not listed.`),
    h("h3", {}, "All that they change"),
    fileList(files),
    ...(merged.shown.length + merged.more > 0
      ? [h("h3", {}, "What a merge would do to your versions, which differ"), fileList(merged)]
      : []),
  );
}

/**
 * @param {string} title
 * @param {string} explanation
 * @param {Child[]} content
 */
function section(title, explanation, ...content) {
  const heading = h("div", { class: "heading" }, h("h2", {}, title), h("small", {}, explanation));
  return h("section", { "aria-label": title }, heading, ...content);
}

/** @param {Row} row */
function noWorkspace({ name, one_off }) {
  const words = one_off
    ? "A sandbox of `run`, `mcp` or Python brings its changes back by itself."
    : `It has no workspace. Stop it, and \`manage start ${name} --workspace .\` gives it a copy of a folder.`;
  return h("p", { class: "card quiet" }, ...withCode(words));
}

/** @param {BranchReview} branch */
function commitsOf({ commits, older_commits }) {
  return commits.length + older_commits;
}

/** @param {ReviewedFiles} files */
function unseenIn({ shown, more }) {
  return more + shown.filter((file) => file.diff.kind !== "lines").length;
}

/** @param {Review} review */
function isEmpty({ branches, files, left }) {
  return !branches.length && !files.shown.length && !left.shown.length;
}
