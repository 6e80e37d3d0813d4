// Tells how an action went, why a part of the page has nothing to show, and asks before a stop.

import { fill, h, withCode } from "./dom.js";
import { sentence } from "./words.js";

const SHOWN_FOR = 6000;
const MOST = 3;

export const notices = h("div", { class: "notices", role: "status" });

/**
 * A failure stays until it is closed.
 * @param {string} text
 * @param {boolean} isFailure
 */
export function tell(text, isFailure = false) {
  const close = h("button", { class: "plain", "aria-label": "Close" }, "×");
  const words = h("span", {}, ...withCode(text));
  const notice = h("p", { class: isFailure ? "notice bad" : "notice" }, words, close);
  close.onclick = () => notice.remove();
  notices.append(notice);
  if (notices.children.length > MOST) notices.firstChild?.remove();
  if (!isFailure) setTimeout(() => notice.remove(), SHOWN_FOR);
}

/**
 * It says `meanwhile` until the first outcome.
 * @param {string} meanwhile
 * @returns {Part<import("./api.js").CallError | null>}
 */
export function outcome(meanwhile) {
  const node = h("p", { class: "quiet" }, meanwhile);
  let shown = "";
  return {
    node,
    show(error) {
      // The top of the page tells of a lost connection.
      const isOurs = error?.kind === "busy" || error?.kind === "failed";
      node.hidden = !isOurs;
      if (!isOurs || shown === error.message) return;
      shown = error.message;
      node.className = error.kind === "busy" ? "quiet" : "box bad";
      fill(node, ...withCode(sentence(shown) + (error.kind === "busy" ? "…" : "")));
    },
  };
}

/**
 * @param {string} question
 * @param {string} consequence
 * @param {string} verb
 * @returns {Promise<boolean>}
 */
export function confirm(question, consequence, verb) {
  const no = h("button", { autofocus: "" }, "Cancel");
  const yes = h("button", { class: "danger" }, verb);
  const dialog = h(
    "dialog",
    { "aria-label": question },
    h("h2", {}, question),
    h("p", {}, ...withCode(consequence)),
    h("div", { class: "actions" }, no, yes),
  );
  no.onclick = () => dialog.close();
  yes.onclick = () => dialog.close(verb);
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === verb);
    };
  });
}
