// Buttons that change something.

import { asCallError, call } from "./api.js";
import { h } from "./dom.js";
import { confirm, tell } from "./notices.js";

/** Longer than it takes to see that a button has moved, and hold back the click. */
const SETTLING = 700;

/** @type {Map<HTMLElement, {place: string, timer: number}>} */
const granting = new Map();

/**
 * Runs `act` once at a time, and tells what it returns or throws.
 * @param {string} words
 * @param {Record<string, string>} attributes
 * @param {() => Promise<string | undefined>} act
 */
export function action(words, attributes, act) {
  const button = h("button", attributes, words);
  button.addEventListener("click", async (event) => {
    event.preventDefault();
    noteMoves();
    // A key goes to the button that has the focus, wherever that has moved.
    const isMisclick = button.ariaDisabled === "true" && event.detail > 0;
    if (isMisclick) tell("That button had only just moved here, so nothing was done. Click again.");
    if (isMisclick || button.ariaBusy === "true") return;
    button.ariaBusy = "true";
    try {
      const said = await act();
      if (said) tell(said);
    } catch (error) {
      tell(asCallError(error).message, true);
    }
    button.ariaBusy = null;
    dispatchEvent(new Event("acted"));
  });
  return button;
}

/**
 * The app decides when rows come and go, and so could slip its own button under the pointer. Such a
 * button takes no click until it has stayed in one place for a moment.
 * @param {HTMLElement} button
 */
export function onceSettled(button) {
  button.ariaDisabled = "true";
  granting.set(button, { place: "", timer: 0 });
  queueMicrotask(noteMoves);
  return button;
}

/**
 * @param {Row} row
 * @param {string[]} spans
 * @returns {Part<Row>}
 */
export function lifeActions({ name, one_off }, spans) {
  const extend = spans.map((by) =>
    action(`+${by}`, { "aria-label": `Extend ${name} by ${by}`, title: `Extend by ${by}` }, () =>
      call("extend", { name, by }),
    ),
  );
  const consequence = one_off
    ? "It keeps nothing, and the program that opened it loses it."
    : `Whatever runs in it ends. Its data stays, and \`manage start ${name}\` starts it again.`;
  const stop = action("Stop", { "aria-label": `Stop ${name}` }, async () =>
    (await confirm(`Stop ${name}?`, consequence, "Stop")) ? call("stop", { name }) : undefined,
  );
  return {
    node: h("div", { class: "actions" }, ...extend, stop),
    show(row) {
      for (const button of extend) button.hidden = row.seconds_left === null;
      stop.hidden = row.state === "stopped";
    },
  };
}

function noteMoves() {
  for (const [button, seen] of granting) {
    if (!button.isConnected) {
      granting.delete(button);
      continue;
    }
    const { top, left } = button.getBoundingClientRect();
    const place = `${Math.round(top + scrollY)} ${Math.round(left + scrollX)}`;
    if (place === seen.place) continue;
    seen.place = place;
    button.ariaDisabled = "true";
    clearTimeout(seen.timer);
    seen.timer = setTimeout(() => button.removeAttribute("aria-disabled"), SETTLING);
  }
}

addEventListener("shown", noteMoves);
addEventListener("resize", noteMoves);
addEventListener("toggle", noteMoves, { capture: true });
