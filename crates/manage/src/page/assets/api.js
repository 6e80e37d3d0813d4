// Calls to `manage ui`. The token is kept for this origin and tab alone, and sent only in a header.

const TOKEN = "token";
/** A slow answer is followed by a longer pause: by its own time, or the usual pause, times this. */
const REST = 4;
const RETRY = 2000;
/** Only this origin's tabs hear it. One that was opened from a link has no token of its own. */
const tabs = new BroadcastChannel(TOKEN);

export class CallError extends Error {
  /**
   * @param {"unreachable" | "token" | "busy" | "outdated" | "failed"} kind
   * @param {string} message
   */
  constructor(kind, message) {
    super(message);
    this.kind = kind;
  }
}

/** @param {unknown} error */
export function asCallError(error) {
  return error instanceof CallError ? error : new CallError("failed", String(error));
}

/** Takes the token out of the address bar, if it is there. */
export function takeToken() {
  const token = location.hash.match(/^#token=([0-9a-f]+)/)?.[1];
  if (!token) return;
  sessionStorage.setItem(TOKEN, token);
  history.replaceState(null, "", "/#/");
}

/**
 * @param {() => boolean} isValid Whether this tab's token works.
 * @param {() => void} onNew
 */
export function shareToken(isValid, onNew) {
  tabs.onmessage = ({ data }) => {
    if (isValid()) {
      if (data === null) tabs.postMessage(sessionStorage.getItem(TOKEN));
    } else if (data !== null && data !== sessionStorage.getItem(TOKEN)) {
      sessionStorage.setItem(TOKEN, data);
      onNew();
    }
  };
}

/**
 * @template {keyof Calls} Name
 * @param {Name} name
 * @param {Calls[Name][0]} request
 * @param {AbortSignal} [signal]
 * @returns {Promise<Calls[Name][1]>}
 */
export async function call(name, request, signal) {
  const response = await fetch("/call", {
    method: "POST",
    credentials: "omit",
    signal,
    headers: { Authorization: `Bearer ${sessionStorage.getItem(TOKEN)}` },
    body: JSON.stringify({ [name]: request }),
  }).catch(() => {
    throw new CallError("unreachable", "`manage ui` has ended, or cannot be reached.");
  });
  if (response.ok) return response.json();
  if (response.status === 401) {
    tabs.postMessage(null);
    throw new CallError("token", "This tab lacks the token of this run.");
  }
  const { kind, error } = await response.json();
  throw new CallError(kind, error);
}

/**
 * Asks again and again, and at once when the user comes back to the window.
 * @template T
 * @param {object} how
 * @param {(afresh: boolean) => Promise<T>} how.ask Afresh, unless it is merely time again.
 * @param {(answer: T) => void} how.show
 * @param {(error: CallError | null) => void} how.onOutcome
 * @param {() => number} how.pause Milliseconds, or `Infinity`.
 * @param {number} [how.hiddenPause]
 * @param {AbortSignal} [how.signal]
 * @returns {(afresh?: boolean) => void} Asks at once, and drops an answer that is on its way.
 */
export function poll({ ask, show, onOutcome, pause, hiddenPause = Infinity, signal }) {
  let [timer, round, isAsking, isAfresh] = [0, 0, false, true];
  const run = async () => {
    clearTimeout(timer);
    if (isAsking || signal?.aborted) return;
    const [began, mine, afresh] = [performance.now(), round, isAfresh];
    const isCurrent = () => mine === round && !signal?.aborted;
    let failure = null;
    [isAsking, isAfresh] = [true, false];
    try {
      const answer = await ask(afresh);
      if (isCurrent()) {
        onOutcome(null);
        show(answer);
      }
    } catch (thrown) {
      failure = asCallError(thrown);
      if (isCurrent()) onOutcome(failure);
      isAfresh ||= afresh;
    }
    isAsking = false;
    dispatchEvent(new Event("shown"));
    let next = document.hidden ? hiddenPause : pause();
    if (failure) next = failure.kind === "failed" ? Math.max(next, RETRY) : RETRY;
    const rest = REST * Math.min(performance.now() - began, next);
    if (mine !== round) run();
    else if (next < Infinity) timer = setTimeout(run, Math.max(next, rest));
  };
  const now = (afresh = true) => {
    round += 1;
    isAfresh ||= afresh;
    run();
  };
  const onReturn = () => document.hidden || isAsking || now();
  addEventListener("focus", onReturn, { signal });
  document.addEventListener("visibilitychange", onReturn, { signal });
  run();
  return now;
}
