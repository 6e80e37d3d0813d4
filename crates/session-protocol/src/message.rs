//! What is said in a call. Each of these travels as JSON.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use wire::Secret;

use crate::{Health, JobStatus, Restarts, Supervision};

/// Opens a call. The reply is a `Result` of the type named here, `()` if none is, and a
/// [`Failure`](crate::Failure). Lists arrive on [`Stdout`](crate::Stream::Stdout), an item a line.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// Replies the [`CappedLimits`](crate::CappedLimits), if there are any.
    Release(Release),
    /// [Lends](wire::lending) sockets to `egress`, which must be waiting for them.
    LendSockets,
    /// Replies [`Status`].
    Status,
    /// Replies [`Consumption`], and has the disk measured again soon.
    Consumption,
    /// Replies when a connection to this port succeeds from inside.
    WaitPort(u16),
    /// Joins the call to a new connection to this port from inside. What the server sends is
    /// `Stdout`, and a byte of `Results` is its end. Replies when both sides have finished.
    Connect(u16),
    /// Stops every process until the call is cancelled, and sends a byte once each has its SIGSTOP.
    Pause,
    /// Moves a deadline that no file decides, and replies the new one in Unix seconds.
    Extend { seconds: u64 },
    /// Replies when the commands whose calls were cancelled have ended.
    Settle,
    /// Sends an [`End`] once a container without an app has come to one and runs nothing more. It
    /// then still serves files, until the call is cancelled or for a few seconds.
    Linger,
    /// Replies [`Exit`]. At its timeout, or if the call is cancelled, it gets TERM and then KILL.
    Exec(Exec),
    /// Starts the job, unless one runs. If `attached`, it goes on as [`Attach`](Self::Attach).
    Begin { command: Exec, attached: bool },
    /// Takes the job from any other client, and replies a [`Parting`](crate::Parting). With a size
    /// it sends the job's screen and takes keys, and with none it sends what goes to the log.
    Attach(Option<TerminalSize>),
    /// A relative path starts at the working directory of the release.
    File { path: String, operation: FileOperation },
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FileOperation {
    /// Replies [`Entry`], following links.
    Stat,
    /// Lists a folder's entries by name, or a file itself.
    List,
    /// Lists everything below a folder, parents first.
    Tree,
    /// The same in [`Listed`] items, and watches the folder from then on. Replies the listing's
    /// version. If that is the known one, nothing differs, and the items are to be ignored.
    WatchedTree(TreeQuery),
    /// Lists the entries that match. Replies whether there were more than [`MAX_FOUND`].
    Glob {
        pattern: String,
    },
    /// Lists each [`Match`]. Replies whether it stopped at [`MAX_FOUND`], or left a file unfinished.
    Grep(Search),
    Read,
    /// Replaces the file with the input, once that has ended. Without a mode it keeps its own.
    Write {
        mode: Option<u32>,
    },
    /// Replies the number of replacements.
    Edit {
        old: String,
        new: String,
        all: bool,
    },
    /// Removes these paths below the folder, with all they hold.
    Remove {
        paths: Vec<String>,
    },
    /// Sends a tar archive and replies [`Skipped`].
    Pack {
        only: Option<Vec<String>>,
    },
    /// Takes a tar archive and replies [`Skipped`].
    Unpack,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TreeQuery {
    /// The version of the listing that the client has.
    pub known: Option<u64>,
    /// Whether the walk may be spared if the watch has seen nothing.
    pub trusts_watch: bool,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Listed {
    Entry(Entry),
    /// Stands for the entries that the known listing has directly in this folder.
    Unchanged(String),
}

/// Why a container ends.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
pub enum End {
    #[error("the sandbox was stopped from outside")]
    Stopped,
    #[error("the sandbox reached its deadline")]
    Expired,
}

/// Lets the supervisor run things.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Release {
    /// Empty means no app: the container idles until its deadline.
    pub argv: Vec<String>,
    pub cwd: String,
    /// The whole environment of the app and of every command.
    pub env: BTreeMap<String, Secret>,
    pub loopback: Vec<Loopback>,
    /// The only peers that a [`Loopback`] accepts.
    pub egress: Vec<Ipv4Addr>,
    /// What the app gets in place of TERM, by name or number.
    pub stop_signal: Option<String>,
    #[serde(default, skip_serializing_if = "Supervision::is_default")]
    pub supervision: Supervision,
    /// Calls that hand over files or step down from root succeed, and do nothing.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub expects_root: bool,
}

/// Offers `port`, which the app may have bound to its own loopback, at `relay_port`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Loopback {
    pub relay_port: u16,
    pub port: u16,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Status {
    pub released: bool,
    /// In Unix seconds.
    pub deadline: u64,
    /// The app's listening TCP ports.
    pub listening: Vec<u16>,
    pub oom_kills: u64,
    pub pids_limit_hits: u64,
    /// The limit on processes, if the supervisor keeps it in the kernel's place.
    #[serde(default)]
    pub pids_limit: Option<u64>,
    #[serde(default)]
    pub restarts: Option<Restarts>,
    /// `None` if it has no check.
    #[serde(default)]
    pub health: Option<Health>,
    /// The last one that was begun.
    #[serde(default)]
    pub job: Option<JobStatus>,
    /// No process runs but the supervisor.
    #[serde(default)]
    pub is_idle: bool,
}

/// What a container uses, and may use. `None` is what its kernel does not tell.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Consumption {
    /// Since it began.
    pub cpu_time: Option<Duration>,
    pub cpu_limit: Option<f64>,
    /// Bytes, less the cache that the kernel would drop first.
    pub memory: Option<u64>,
    pub memory_limit: Option<u64>,
    /// Bytes, as of the last measurement.
    pub disk: Option<u64>,
    pub disk_limit: Option<u64>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Exec {
    pub argv: Vec<String>,
    pub cwd: Option<String>,
    /// Added to the environment of the release.
    pub env: BTreeMap<String, Secret>,
    pub timeout: Option<Duration>,
    /// Bytes of each stream after which the rest is dropped.
    pub output_limit: Option<u64>,
    /// Runs the command on a terminal, whose output is all `Stdout`.
    pub terminal: Option<TerminalSize>,
    /// Gives the command a descriptor 3, which feeds [`Results`](crate::Stream::Results).
    pub results: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct TerminalSize {
    pub rows: u16,
    pub columns: u16,
}

/// Reaches a running command ahead of any input that it has not read.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Control {
    Resize(TerminalSize),
    /// SIGINT for its process group.
    Interrupt,
    /// Ends it as a timeout does, but it replies with its own code.
    End,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Exit {
    /// 128 plus the number of a fatal signal, and [`EXIT_TIMED_OUT`] after a timeout.
    pub code: u8,
    pub timed_out: bool,
    pub truncated: bool,
    pub out_of_memory: bool,
}

pub const EXIT_TIMED_OUT: u8 = 124;

/// A file, folder or link in a sandbox.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Entry {
    /// Relative to the folder that was asked about.
    pub path: String,
    pub kind: EntryKind,
    pub size: u64,
    /// The permission bits.
    pub mode: u32,
    /// Unix nanoseconds at which the content was last modified.
    pub modified_ns: i64,
    /// Unix nanoseconds at which the inode last changed, which no program can set.
    pub changed_ns: i64,
    /// Where a link points.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub link: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum EntryKind {
    File,
    Directory,
    Link,
    Other,
}

/// What `grep` looks for.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Search {
    /// A regular expression, unless `literal`.
    pub pattern: String,
    pub literal: bool,
    pub ignore_case: bool,
    /// Searches only files that match: by name, or by relative path if it holds a `/`.
    pub glob: Option<String>,
}

impl Search {
    /// For a regular expression, in every text file. Set the fields for anything else.
    pub fn new(pattern: impl Into<String>) -> Self {
        Self { pattern: pattern.into(), ..Self::default() }
    }
}

/// A line that `grep` found.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Match {
    /// Absolute.
    pub path: String,
    /// Counted from 1.
    pub line: u64,
    pub text: String,
}

/// The most results of one `glob` or `grep`.
pub const MAX_FOUND: usize = 10_000;

/// What was left out of a copy.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Skipped {
    pub count: u64,
    /// The first few, each as `path (reason)`.
    pub first: Vec<String>,
}
