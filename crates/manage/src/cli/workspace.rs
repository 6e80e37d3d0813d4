//! `pull`, `push` and `undo`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use model::spec::{InstanceName, ServiceName};
use report::text;
use workspace::{Changes, Detail, History, Restoration};

use crate::backends;
use crate::cli::print;
use crate::instance::Instance;

#[derive(clap::Subcommand)]
pub(super) enum WorkspaceCommand {
    /// Bring an instance's commits to the branch paddock/NAME, and its other changes to your folder
    Pull(PullOptions),
    /// Bring your new commits and edits into a running instance's workspace
    Push(PushOptions),
    /// Take back the last transfer from a sandbox into a folder, and next time the one before
    Undo(UndoOptions),
}

#[derive(clap::Args)]
pub(super) struct PullOptions {
    /// The instance, running or not, or the name that a report of held files gave
    name: InstanceName,
    /// Only these paths, from the workspace's top. One that is held or ignored comes if it is named
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Change nothing, and show a diff
    #[arg(long)]
    dry_run: bool,
    /// Change nothing, and count the changed lines of each file
    #[arg(long)]
    stat: bool,
    /// Whose workspace, if there are several services
    #[arg(long, value_name = "S")]
    service: Option<ServiceName>,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub(super) struct PushOptions {
    /// The instance
    name: InstanceName,
    /// Whose workspace, if there are several services
    #[arg(long, value_name = "S")]
    service: Option<ServiceName>,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub(super) struct UndoOptions {
    /// The workspace, or where `cp` wrote
    #[arg(value_name = "DIR", default_value = ".")]
    folder: PathBuf,
    /// Change nothing, and show what is saved, the newest first
    #[arg(long)]
    list: bool,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
}

impl WorkspaceCommand {
    pub(super) async fn run(self) -> Result<ExitCode> {
        match self {
            Self::Pull(options) => pull(options).await,
            Self::Push(options) => push(options).await,
            Self::Undo(options) if options.list => list(&options).map(|()| ExitCode::SUCCESS),
            Self::Undo(options) => undo(&options).await,
        }
    }
}

async fn pull(options: PullOptions) -> Result<ExitCode> {
    let PullOptions { name, paths, dry_run, stat, service, json } = options;
    let detail = if stat { Some(Detail::Counts) } else { dry_run.then_some(Detail::Lines) };
    let show = |text: &str| if json { Ok(()) } else { print::bytes(text.as_bytes()) };
    let backend = backends::connect().await?;
    let found = Instance::look_up(&backend, &name).await?;
    let changes = if (!found.exists() || found.is_one_off())
        && let Some(saved) = Restoration::of_sandbox(name.as_str(), &paths)?
    {
        match detail {
            Some(detail) => saved.preview(detail, show)?,
            None => saved.apply()?,
        }
    } else {
        let (instance, lock) = Instance::lock(&backend, &name).await?;
        let instance = instance.existing()?;
        let opened = instance.open_pull(service.as_ref(), &paths).await?;
        match detail {
            Some(detail) => {
                // A pager may hold the diff up for as long as it likes.
                drop(lock);
                opened.pull.preview(detail, show).await?
            }
            None => instance.apply_pull(opened, None).await?,
        }
    };
    match detail {
        None => report(changes, json),
        Some(_) if json => print::json(&changes).map(|()| ExitCode::SUCCESS),
        Some(_) if changes.lines().is_empty() => report(changes, json),
        Some(_) => {
            changes.commits().iter().chain(&changes.problems()).for_each(print::note);
            Ok(ExitCode::SUCCESS)
        }
    }
}

async fn push(PushOptions { name, service, json }: PushOptions) -> Result<ExitCode> {
    let (instance, _lock) = Instance::lock(&backends::connect().await?, &name).await?;
    let pushed = instance.existing()?.push(service.as_ref()).await?;
    if json {
        print::json(&pushed)?;
    } else {
        print_lines(&pushed.lines())?;
    }
    pushed.files.whereabouts().iter().for_each(print::note);
    Ok(exit_code(&pushed.files))
}

async fn undo(options: &UndoOptions) -> Result<ExitCode> {
    let (transfer, changes) = History::of(&options.folder)?.undo().await?;
    let (source, folder) = (&transfer.source, transfer.folder.display());
    print::note(format!("Undoing the transfer of {} from {source} into {folder}.", transfer.time));
    report(changes, options.json)
}

fn list(options: &UndoOptions) -> Result<()> {
    const NAMED: usize = 3;
    let records = History::of(&options.folder)?.summaries();
    if options.json {
        return print::json(&records);
    }
    if records.is_empty() {
        print::note("Nothing is saved for this folder.");
        return Ok(());
    }
    let rows = records.into_iter().map(|mut record| {
        record.paths.splice(..0, record.branches);
        let more = record.paths.split_off(record.paths.len().min(NAMED)).len();
        record.paths.extend((more > 0).then(|| format!("{more} more")));
        let saved = record.saved.display().to_string();
        [record.time, record.kind.to_owned(), record.source, record.paths.join(", "), saved]
    });
    let header = ["TIME", "KIND", "FROM", "PATHS", "SAVED IN"].map(String::from);
    print::out(text::table([header].into_iter().chain(rows)))
}

/// The places in the store differ each time, so stdout stays the same as a preview's without them.
fn report(mut changes: Changes, json: bool) -> Result<ExitCode> {
    let (lines, whereabouts) = (changes.lines(), changes.whereabouts());
    changes.saved.clear();
    if json {
        print::json(&changes)?;
    } else {
        print_lines(&lines)?;
    }
    whereabouts.iter().for_each(print::note);
    Ok(exit_code(&changes))
}

fn print_lines(lines: &[String]) -> Result<()> {
    if lines.is_empty() {
        print::note("Nothing has changed.");
        return Ok(());
    }
    print::out(lines.join("\n"))
}

fn exit_code(changes: &Changes) -> ExitCode {
    if changes.is_complete() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
