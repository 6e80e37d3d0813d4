//! A mirror against a stand-in for the supervisor, whose workspace is a folder here.

mod commands;
mod git_days;
mod git_guards;
mod git_layouts;
mod git_pull;
mod git_push;
mod guards;
mod holding;
mod hostile;
mod ignoring;
mod losing;
mod merging;
mod packing;
mod repositories;
mod reviewing;
mod timing;
mod undoing;
mod watching;

use std::fs;
use std::io::{Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use session::Session;
use session_protocol::{At, Failure, FileOperation, Incoming, Request, Stream, archive, describe};
use tempfile::TempDir;
use tokio::runtime::Handle;
use tree_watch::{Lister, Watch};
use wire::layout::WORKSPACE_DIR;

use super::{Changes, LazySession, Mirror, Pushed};
use crate::exchange::{Exchange, ExchangeMemory, SandboxFacts};
use crate::receive::plan::ApplyPlan;
use crate::store::{RecordKind, UndoStore};
use crate::tree::folder::HostFolder;
use crate::tree::selection::Selection;

const NOTHING: [&str; 0] = [];
/// Lists all but folders and what is git's.
const FILES: &str = "find . -name .git -prune -o ! -type d -print | sort | xargs";
/// What git needs from a user, who may have no settings or others.
const GIT_SETTINGS: &str = "'user.name=T' 'user.email=t@example.com' 'commit.gpgsign=false' 'protocol.file.allow=always' \
    'init.defaultBranch=main' 'core.editor=true' 'maintenance.auto=false'";

/// A repository with one commit, in which `a`, `b` and `d/c` hold 0.
const REPOSITORY: &str =
    "git init -q; mkdir d; echo 0 | tee a b d/c; git add .; git commit -qm first";
const LOG: &str = "git log --format=%s | xargs";
const STATUS: &str = "git status --short | xargs";

/// The folders `host` and `sandbox`, side by side.
struct Pair {
    scratch: TempDir,
    mirror: Mirror,
    session: Session,
    git: LazySession,
    memory: ExchangeMemory,
    facts: SandboxFacts,
}

impl Pair {
    /// Runs the script on the host, and copies the result in.
    async fn new(script: &str) -> Self {
        let scratch = tempfile::tempdir().unwrap();
        shell(scratch.path(), "mkdir host sandbox");
        let inside = scratch.path().join("sandbox");
        let session = watching_stand_in(inside, Lister::new(Watch::on())).await;
        let mirror =
            Mirror::resume(&scratch.path().join("host"), store(&scratch), Default::default(), true)
                .unwrap();
        mirror.host().set_sandbox_name("box");
        let git = LazySession::new(commands::stand_in(scratch.path().to_owned()));
        let facts = SandboxFacts { name: "box".into(), ..SandboxFacts::default() };
        let mut pair = Self { scratch, mirror, session, git, memory: Default::default(), facts };
        pair.host(script);
        assert!(pair.send().await.is_empty());
        pair
    }

    fn host(&self, script: &str) -> String {
        shell(&self.scratch.path().join("host"), script)
    }

    fn sandbox(&self, script: &str) -> String {
        shell(&self.scratch.path().join("sandbox"), script)
    }

    /// The versions of a file in the undo store, the oldest first.
    fn saved(&self, path: &str) -> Vec<String> {
        let script = format!("cat store/*/files/'{path}'");
        shell(self.scratch.path(), &script).lines().map(String::from).collect()
    }

    async fn send(&mut self) -> Vec<String> {
        Vec::from_iter(self.mirror.send(&self.session).await.unwrap())
    }

    /// Runs the script in the sandbox, and returns the report without its reasons.
    async fn run(&mut self, script: &str) -> Vec<String> {
        self.sandbox(script);
        without_reasons(self.mirror.apply_back(&self.session).await.unwrap().lines())
    }

    async fn pull(&mut self) -> Vec<String> {
        self.pull_only(&[]).await
    }

    async fn pull_only(&mut self, paths: &[&str]) -> Vec<String> {
        without_reasons(self.pulled(paths).await.lines())
    }

    async fn pulled(&mut self, paths: &[&str]) -> Changes {
        let selection = Selection(paths.iter().map(ToString::to_string).collect());
        self.exchange(&self.session.clone()).pull(selection, None).await.unwrap()
    }

    async fn push(&mut self) -> Vec<String> {
        without_reasons(self.pushed().await.lines())
    }

    async fn pushed(&mut self) -> Pushed {
        self.exchange(&self.session.clone()).push().await.unwrap()
    }

    /// As a new command begins it, with what the last one stored.
    fn exchange<'a>(&'a mut self, session: &'a Session) -> Exchange<'a> {
        self.memory = serde_json::from_value(json!(self.memory)).unwrap();
        let Self { mirror, memory, git, facts, .. } = self;
        Exchange { mirror, memory, session, git, sandbox: facts }
    }

    async fn plan(&self) -> (ApplyPlan, HostFolder) {
        let sandbox = crate::mirror::list(&self.session).await.unwrap().into();
        let pending = self.mirror.fetch(&self.session, sandbox, Selection::default()).await;
        let host = &mut *self.mirror.host();
        let folder = HostFolder::open(&host.root).unwrap();
        (host.plan(pending.unwrap(), &folder).unwrap(), folder)
    }

    /// Pulls, and runs the script on the host between the plan and its first write.
    async fn pull_despite(&mut self, script: &str) -> Vec<String> {
        let (plan, folder) = self.plan().await;
        self.host(script);
        without_reasons(self.mirror.host().carry_out(plan, &folder, RecordKind::Transfer).lines())
    }
}

fn store(scratch: &TempDir) -> UndoStore {
    UndoStore::at(&scratch.path().join("store")).unwrap()
}

/// It also drops the lists of commits.
fn without_reasons(lines: Vec<String>) -> Vec<String> {
    let lines = lines.iter().filter(|line| !line.starts_with(' '));
    lines.map(|line| line.split(" (").next().unwrap().to_owned()).collect()
}

fn shell(folder: &Path, script: &str) -> String {
    let mut command = Command::new("sh");
    command.args(["-ec", script]).env("GIT_CONFIG_PARAMETERS", GIT_SETTINGS).env("LC_ALL", "C");
    let output = command.current_dir(folder).output().unwrap();
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).trim().to_owned()
}

async fn stand_in(
    perform: impl Fn(FileOperation, &mut dyn Read, &mut dyn Write) -> Result<Value, Failure>
    + Clone
    + Send
    + 'static,
) -> Session {
    let (ours, theirs) = tokio::io::duplex(1 << 16);
    let (reader, writer) = tokio::io::split(theirs);
    tokio::spawn(session_protocol::serve(reader, writer, move |call: Incoming| {
        let Request::File { operation, .. } = call.request else { panic!("only files are copied") };
        let mut input = call.input.blocking(Handle::current());
        let mut output = call.output.clone().blocking(Handle::current(), Stream::Stdout);
        let perform = perform.clone();
        std::thread::spawn(move || {
            let reply = perform(operation, &mut input, &mut output);
            drop(output);
            call.output.reply(reply);
        });
    }));
    let (reader, writer) = tokio::io::split(ours);
    Session::open(reader, writer).await.unwrap()
}

async fn watching_stand_in(root: PathBuf, lister: Lister) -> Session {
    let lister = Arc::new(Mutex::new(lister));
    stand_in(move |operation, input, output| {
        let FileOperation::WatchedTree(query) = operation else {
            return perform(&root, operation, input, output);
        };
        let emit = |item| writeln!(output, "{}", json!(item)).at(&root);
        let lister = &mut *lister.lock().unwrap();
        let at_once = lister.reply_at_once(&root, query);
        Ok(json!(at_once.map_or_else(|| lister.list(&root, query, emit), Ok)?))
    })
    .await
}

fn perform(
    root: &Path,
    operation: FileOperation,
    input: &mut dyn Read,
    output: &mut dyn Write,
) -> Result<Value, Failure> {
    match operation {
        FileOperation::Tree => list(root, root, output),
        FileOperation::Pack { only } => {
            return Ok(json!(archive::pack(root, only.as_deref(), output)?));
        }
        FileOperation::Unpack => {
            return Ok(json!(archive::unpack(root, input)?));
        }
        FileOperation::Remove { paths } => {
            let inside =
                |path: &String| root.join(Path::new(path).strip_prefix(WORKSPACE_DIR).unwrap());
            assert!(
                Command::new("rm")
                    .arg("-rf")
                    .args(paths.iter().map(inside))
                    .status()
                    .unwrap()
                    .success()
            );
        }
        other => panic!("{other:?} is not part of a copy"),
    }
    Ok(Value::Null)
}

fn list(root: &Path, folder: &Path, output: &mut dyn Write) {
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        let found = path.symlink_metadata().unwrap();
        let entry = describe(&path, path.strip_prefix(root).unwrap(), &found);
        writeln!(output, "{}", json!(entry)).unwrap();
        if found.is_dir() && found.mode() & 0o500 == 0o500 {
            list(root, &path, output);
        }
    }
}
