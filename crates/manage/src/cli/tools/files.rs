//! `fs` and `cp`. They work on a stopped instance too.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::builder::{OsStringValueParser, TypedValueParser};
use clap::error::ErrorKind;
use config::logins::SecretValues;
use model::spec::{InstanceName, ServiceName};
use report::text;
use serde_json::json;
use session::Session;
use session_protocol::{Entry, EntryKind, Failure, MAX_FOUND, Search};
use workspace::copy;

use super::ServiceArguments;
use crate::backends;
use crate::cli::console::screen;
use crate::cli::print;
use crate::instance::Instance;

#[derive(clap::Subcommand)]
pub(crate) enum Fs {
    /// List a folder
    #[command(mut_arg("path", |path| path.required(false).default_value(".")))]
    Ls(PathArguments),
    /// Print a file's bytes
    #[command(mut_arg("json", |json| json.help("Print an error as JSON")))]
    Read(PathArguments),
    /// Replace or create a file with the bytes on stdin
    Write(PathArguments),
    /// Remove a file, or a folder with all that it holds
    Rm(PathArguments),
    /// Replace an exact string in a file
    Edit {
        #[command(flatten)]
        at: PathArguments,
        /// The text to replace, which must occur once
        #[arg(allow_hyphen_values = true)]
        old: String,
        /// The text to put in its place
        #[arg(allow_hyphen_values = true)]
        new: String,
        /// Replace every occurrence
        #[arg(long)]
        all: bool,
    },
    /// Print the matching lines of a file, or of the files below a folder
    Grep {
        #[command(flatten)]
        at: PathArguments,
        /// A regular expression, as for ripgrep
        pattern: String,
        /// Take the pattern as plain text
        #[arg(short = 'F', long)]
        literal: bool,
        /// Match upper and lower case alike
        #[arg(short, long)]
        ignore_case: bool,
        /// Search only the files that match, such as '*.py'
        #[arg(long)]
        glob: Option<String>,
    },
    /// Print the paths below a folder that match a pattern
    Glob {
        #[command(flatten)]
        at: PathArguments,
        /// Such as '**/*.py'
        pattern: String,
    },
}

#[derive(clap::Args)]
pub(crate) struct PathArguments {
    #[command(flatten)]
    target: ServiceArguments,
    /// Absolute, or relative to the app's working directory
    path: String,
    /// Print the result, or an error about the file, as JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub(crate) struct Cp {
    /// A local path, or NAME:PATH. `DIR/.` stands for what a folder holds
    #[arg(value_parser = OsStringValueParser::new().try_map(side))]
    src: CopyEnd,
    /// NAME:PATH, or a local path. A copy goes inside it if it is a folder
    #[arg(value_parser = OsStringValueParser::new().try_map(side))]
    dst: CopyEnd,
    /// The service, if the instance has several
    #[arg(long, value_name = "S")]
    service: Option<ServiceName>,
    /// Print what was skipped, or an error about a file, as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone)]
enum CopyEnd {
    Host(PathBuf),
    Sandbox(InstanceName, String),
}

impl Fs {
    pub(super) async fn run(self) -> Result<()> {
        let (Self::Ls(at)
        | Self::Read(at)
        | Self::Write(at)
        | Self::Rm(at)
        | Self::Edit { at, .. }
        | Self::Grep { at, .. }
        | Self::Glob { at, .. }) = &self;
        let session = open(&at.target.name, at.target.service.as_ref()).await?;
        typed(self.perform(&session, &at.path, at.json).await, at.json)
    }

    async fn perform(&self, session: &Session, path: &str, as_json: bool) -> Result<()> {
        let show = |report: serde_json::Value, lines: Vec<String>| {
            if as_json {
                return print::json(&report);
            }
            if report["truncated"] == true {
                print::warn(format!(
                    "there may be more: a search stops at {MAX_FOUND} results or a huge line"
                ));
            }
            if lines.is_empty() { Ok(()) } else { print::out(lines.join("\n")) }
        };
        match self {
            Self::Read(_) => screen::print_file(session, path).await,
            Self::Write(_) => {
                session.write(path, tokio::io::stdin()).await?;
                show(json!({}), Vec::new())
            }
            Self::Rm(_) => {
                session.remove_one(path).await?;
                show(json!({}), Vec::new())
            }
            Self::Ls(_) => {
                let entries = session.list(path).await?;
                show(json!({ "entries": entries }), entries.iter().map(listed).collect())
            }
            Self::Edit { old, new, all, .. } => {
                let count = session.edit(path, old, new, *all).await?;
                show(json!({ "replacements": count }), vec![format!("replaced {count}")])
            }
            Self::Grep { pattern, literal, ignore_case, glob, .. } => {
                let mut search = Search::new(pattern);
                (search.literal, search.ignore_case) = (*literal, *ignore_case);
                search.glob.clone_from(glob);
                let found = session.grep(path, search).await?;
                let lines = found.items.iter().map(|it| {
                    let text = text::printable_lines(&it.text.replace('\n', " "));
                    format!("{}:{}:{text}", text::printable(&it.path), it.line)
                });
                show(
                    json!({ "matches": found.items, "truncated": found.truncated }),
                    lines.collect(),
                )
            }
            Self::Glob { pattern, .. } => {
                let found = session.glob(path, pattern).await?;
                let lines = found.items.iter().map(|it| text::printable(&it.path));
                show(
                    json!({ "entries": found.items, "truncated": found.truncated }),
                    lines.collect(),
                )
            }
        }
    }
}

impl Cp {
    pub(super) async fn run(self) -> Result<()> {
        let service = self.service.as_ref();
        let copied = match (&self.src, &self.dst) {
            (CopyEnd::Host(from), CopyEnd::Sandbox(name, to)) => {
                let (session, keys) = open_with_keys(name, service).await?;
                copy::copy_in_masking(&session, from, to, keys).await
            }
            (CopyEnd::Sandbox(name, from), CopyEnd::Host(to)) => {
                let (session, keys) = open_with_keys(name, service).await?;
                copy::copy_out_unmasking(&session, from, to, keys).await
            }
            _ => {
                let rule = "exactly one of SRC and DST must be NAME:PATH\n\
                    hint: write a local name that holds a colon as ./a:b\n";
                clap::Error::raw(ErrorKind::ValueValidation, rule).exit()
            }
        };
        let skipped = typed(copied, self.json)?;
        if self.json {
            return print::json(&json!({ "skipped": skipped }));
        }
        for line in &skipped.first {
            print::warn(format!("skipped {}", text::printable(line)));
        }
        if let more @ 1.. = skipped.count.saturating_sub(skipped.first.len() as u64) {
            print::warn(format!("skipped {more} more"));
        }
        Ok(())
    }
}

async fn open(name: &InstanceName, service: Option<&ServiceName>) -> Result<Session> {
    Ok(Instance::find(&backends::connect().await?, name).await?.files(service).await?.0)
}

async fn open_with_keys(
    name: &InstanceName,
    service: Option<&ServiceName>,
) -> Result<(Session, SecretValues)> {
    let instance = Instance::find(&backends::connect().await?, name).await?;
    let ((session, _), record) = tokio::try_join!(instance.files(service), instance.record())?;
    SecretValues::require_values(&record.spec)?;
    Ok((session, SecretValues::of_stored(&record.spec, &record.placeholders)))
}

/// With `--json`, a failure's kind goes to stdout as well.
fn typed<T>(outcome: Result<T>, as_json: bool) -> Result<T> {
    let failure = outcome.as_ref().err().and_then(|error| error.downcast_ref::<Failure>());
    if let Some(failure) = failure.filter(|_| as_json) {
        print::json(&json!({ "error": failure }))?;
    }
    outcome
}

fn listed(entry: &Entry) -> String {
    let suffix = match (entry.kind, &entry.link) {
        (EntryKind::Directory, _) => "/".to_owned(),
        (_, Some(target)) => format!(" -> {target}"),
        _ => String::new(),
    };
    text::printable(&format!("{:4o} {:>10}  {}{suffix}", entry.mode, entry.size, entry.path))
}

/// As for `scp`, a colon before any slash marks the other side.
fn side(text: OsString) -> Result<CopyEnd> {
    if text.as_bytes().iter().find(|byte| b":/".contains(byte)) != Some(&b':') {
        return Ok(CopyEnd::Host(text.into()));
    }
    let (name, path) =
        text.to_str().and_then(|it| it.split_once(':')).context("it is not UTF-8")?;
    Ok(CopyEnd::Sandbox(name.parse()?, if path.is_empty() { "." } else { path }.to_owned()))
}
