// What `calls.rs` takes and gives.

type State = "running" | "degraded" | "exited" | "expired" | "stopped";
type Share = { used: number | null; limit: number | null };
type Resource = "cpu" | "memory" | "disk";
type Service = { name: string; running: boolean; usage: Record<Resource, Share> | null };
type Seen = { name: string; revision: string };

type Row = Seen & {
  state: State;
  urls: string[];
  seconds_left: number | null;
  images: string[];
  one_off: boolean;
  needs_forward: boolean;
  services: Service[];
  waiting: number;
};

type Condition = {
  state: State;
  problems: string[];
  remedies: string[];
  disk_bytes: number | null;
};

type Waiting = { host: string; since: number; connections: number };
type HostRow = {
  host: string;
  name: string | null;
  is_listed: boolean;
  reasons: string[];
  count: number;
  sent: number;
  received: number;
  last_seen: number;
};
type Measure = "bytes" | "connections";
type Series = { host: string } & Record<Measure, number[]>;
type Chart = {
  start: number;
  step: number;
  hosts: Series[];
  others: Series;
  refused: Series;
  untimed: number;
};
type Traffic = {
  has_proxy: boolean;
  waiting: Waiting[];
  reached: HostRow[];
  refused: HostRow[];
  more_refused: number;
  dropped: number;
  chart: Chart;
  now: number;
};

type LogPlace = { reading: number; line: number };
type Logs = { services: string[]; replaces: boolean; lines: [string, string][]; place: LogPlace };

type Hunk = { old_start: number; new_start: number; lines: string[] };
type Diff =
  | { kind: "lines"; added: number; removed: number; hunks: Hunk[] }
  | { kind: "binary" | "too_long" | "withheld" };
type PullKey = { path?: string; digest: string };
type FileReview = {
  path: string;
  change: string;
  from: string | null;
  becomes: string | null;
  caution: { kind: "held" | "conflict" | "skipped" | "flagged"; reason: string } | null;
  diff: Diff;
  by_name: PullKey | null;
};
type ReviewedFiles = { shown: FileReview[]; more: number };
type CommitReview = {
  id: string;
  author: string;
  message: string;
  is_flagged: boolean;
  files: ReviewedFiles;
};
type BranchReview = {
  name: string;
  repository: string;
  files: ReviewedFiles;
  merged: ReviewedFiles;
  commits: CommitReview[];
  older_commits: number;
};
type Review = {
  digest: string;
  branches: BranchReview[];
  files: ReviewedFiles;
  left: ReviewedFiles;
  notes: string[];
};
type Work = { folder: string; service: string; services: string[]; review: Review };

type Grade = "fail" | "warn" | "pass" | "skipped";
type Check = { service: string; check: string; status: Grade; saw: string };

type Calls = {
  instances: [object, Row[]];
  condition: [{ of: Seen }, Condition];
  grants: [{ of: Seen }, { key: string; value: string; origin: string }[] | null];
  traffic: [{ of: Seen; span: number | null; search: string; afresh: boolean }, Traffic];
  logs: [{ of: Seen; service: string | null; after: LogPlace | null }, Logs];
  review: [{ of: Seen; service: string | null }, Work | null];
  verify: [{ name: string }, { ok: boolean; checks: Check[] }];
  allow: [{ name: string; host: string }, string];
  revoke: [{ name: string; host: string }, string];
  extend: [{ name: string; by: string }, string];
  stop: [{ name: string }, string];
  pull: [{ name: string; service: string } & PullKey, { is_complete: boolean; lines: string[] }];
};

// The page's own.

type Child = Node | string | null | false;
/** A piece of the page that is made once and then kept up to date, so that it keeps the focus. */
type Part<T> = { node: HTMLElement; show: (value: T) => void };
/** The instance that is shown. Both fields are kept up to date. */
type Subject = { row: Row; of: Seen };
/** It is refreshed when the instance has changed. */
type View = { node: HTMLElement; refresh: () => void };
