//! The library's handle on a running sandbox.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use backend::SharedBackend;
use model::spec::{InstanceName, ServiceName};
use session::{Captured, Found, Session};
use session_protocol::{Entry, Exec, Failure, FailureKind, Match, Search, Skipped};
use tokio::io::AsyncReadExt;
use wire::Secret;
use workspace::copy;

use super::Repl;
use crate::backends;
use crate::instance::Instance;

/// The most that [`Sandbox::read`] holds in memory.
const MAX_READ: u64 = 256 << 20;

/// An open connection to one container of a running instance.
///
/// Clones share the connection, and calls may run concurrently. Dropping a call cancels it, which
/// kills a command with all its descendants. A relative path starts at the app's working
/// directory. An error about a file holds a [`Failure`](crate::Failure).
///
/// ```no_run
/// use std::time::Duration;
///
/// use manage::{Command, Failure, FailureKind, Sandbox};
///
/// # async fn example() -> anyhow::Result<()> {
/// let sandbox = Sandbox::connect("my-app", None).await?;
/// sandbox.write("hello.sh", b"echo hello").await?;
///
/// let command = Command::new(["sh", "hello.sh"]).timeout(Duration::from_secs(5));
/// assert_eq!(sandbox.execute(command).await?.stdout, b"hello\n");
///
/// let error = sandbox.read("missing").await.unwrap_err();
/// assert_eq!(error.downcast::<Failure>()?.kind, FailureKind::NotFound);
///
/// let mut python = sandbox.repl();
/// python.run("x = 6", Duration::from_secs(30)).await?;
/// let answer = python.run("x * 7", Duration::from_secs(30)).await?;
/// assert_eq!(answer.value.as_deref(), Some("42"));
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Sandbox {
    session: Session,
}

/// A program and its arguments, which pass through no shell.
#[derive(Debug, Clone)]
#[must_use]
pub struct Command {
    exec: Exec,
    stdin: Vec<u8>,
}

impl Sandbox {
    /// Connects to the running instance `name`, on the engine that `docker` would use. The service
    /// may be left out if there is only one.
    pub async fn connect(name: &str, service: Option<&str>) -> Result<Self> {
        let (name, service) = (name.parse()?, service.map(str::parse).transpose()?);
        Self::open(&backends::connect().await?, &name, service.as_ref()).await
    }

    /// A command that fails or times out is not an error: see the fields of [`Captured`].
    pub async fn execute(&self, command: Command) -> Result<Captured> {
        self.session.execute(command.exec, &command.stdin).await
    }

    /// Reads a file of up to 256 MiB. [`download`](Self::download) has no limit.
    pub async fn read(&self, path: &str) -> Result<Vec<u8>> {
        let (mut writer, reader) = tokio::io::duplex(session_protocol::CHUNK);
        let receive = async move { self.session.read(path, &mut writer).await };
        let keep = async {
            let mut content = Vec::new();
            let length = reader.take(MAX_READ + 1).read_to_end(&mut content).await?;
            let too_large = format!("{path} is larger than {} MiB", MAX_READ >> 20);
            ensure!(length as u64 <= MAX_READ, Failure::new(FailureKind::Other, too_large));
            Ok(content)
        };
        Ok(tokio::try_join!(keep, receive)?.0)
    }

    /// Replaces a file atomically and keeps its mode, or creates it and its parents.
    pub async fn write(&self, path: &str, content: &[u8]) -> Result<()> {
        self.session.write(path, content).await
    }

    /// Replaces `old`, which must occur once unless `all` is set, and returns how often it did.
    pub async fn edit(&self, path: &str, old: &str, new: &str, all: bool) -> Result<u64> {
        self.session.edit(path, old, new, all).await
    }

    /// A folder's entries, by name.
    pub async fn list(&self, path: &str) -> Result<Vec<Entry>> {
        self.session.list(path).await
    }

    /// What matches below a folder. `*` stays within a name and `**` crosses folders.
    pub async fn glob(&self, path: &str, pattern: &str) -> Result<Found<Entry>> {
        self.session.glob(path, pattern).await
    }

    /// The matching lines of a file, or of the text files below a folder.
    pub async fn grep(&self, path: &str, search: Search) -> Result<Found<Match>> {
        self.session.grep(path, search).await
    }

    /// Copies a file or folder in, as `manage cp` does.
    pub async fn upload(&self, from: impl AsRef<Path>, to: &str) -> Result<Skipped> {
        copy::copy_in(&self.session, from.as_ref(), to).await
    }

    /// Copies a file or folder out, as `manage cp` does.
    pub async fn download(&self, from: &str, to: impl AsRef<Path>) -> Result<Skipped> {
        copy::copy_out(&self.session, from, to.as_ref()).await
    }

    /// A new Python session. The image's `python3` starts on first use.
    pub fn repl(&self) -> Repl {
        Repl::new(self.session.clone())
    }

    pub(crate) async fn open(
        backend: &SharedBackend,
        name: &InstanceName,
        service: Option<&ServiceName>,
    ) -> Result<Self> {
        Instance::find(backend, name).await?.session(service).await.map(Self::new)
    }

    pub(crate) fn new(session: Session) -> Self {
        Self { session }
    }

    pub(crate) fn session(&self) -> &Session {
        &self.session
    }
}

impl Command {
    /// It has the app's user, environment and working directory, no input and no timeout.
    pub fn new(argv: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let argv = argv.into_iter().map(Into::into).collect();
        Self { exec: Exec { argv, ..Exec::default() }, stdin: Vec::new() }
    }

    pub fn cwd(mut self, folder: impl Into<String>) -> Self {
        self.exec.cwd = Some(folder.into());
        self
    }

    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.exec.env.insert(name.into(), Secret::new(value));
        self
    }

    pub fn stdin(mut self, input: impl Into<Vec<u8>>) -> Self {
        self.stdin = input.into();
        self
    }

    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.exec.timeout = Some(timeout);
        self
    }

    /// Bytes kept of stdout and of stderr: 1 MiB each by default.
    pub fn output_limit(mut self, bytes: u64) -> Self {
        self.exec.output_limit = Some(bytes);
        self
    }
}
