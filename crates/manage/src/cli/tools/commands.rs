//! `exec` and `run`.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use config::settings::{Flags, MergedSettings, assignment};
use model::spec::{Size, Span};
use report::text;
use serde::Serialize;
use session::{Captured, DEFAULT_OUTPUT_LIMIT};
use tokio::time::Instant;
use wire::Secret;
use workspace::Changes;

use super::ServiceArguments;
use crate::agent::{AgentSandbox, LOST, SandboxSource};
use crate::backends;
use crate::cli::console::foreground::{self, Wiring};
use crate::cli::print;

/// How much longer than its command the container of `run` may live, for the workspace's copies.
const TIME_TO_COPY: Duration = Duration::from_secs(10 * 60);

#[derive(clap::Args)]
pub(crate) struct ExecArguments {
    #[command(flatten)]
    target: ServiceArguments,
    /// The working directory [default: the app's]
    #[arg(long, value_name = "DIR")]
    cwd: Option<String>,
    /// Set a variable for this command (repeatable)
    #[arg(long, value_name = "K=V", value_parser = assignment)]
    env: Vec<(String, String)>,
    #[command(flatten)]
    invocation: Invocation,
}

#[derive(clap::Args)]
pub(crate) struct RunArguments {
    #[command(flatten)]
    invocation: Invocation,
    #[command(flatten)]
    settings: Flags,
}

#[derive(clap::Args)]
struct Invocation {
    /// Pass on stdin even if it is a terminal; a pipe or file always is
    #[arg(short, long)]
    interactive: bool,
    /// Give the command a terminal
    #[arg(short, long, conflicts_with = "json")]
    tty: bool,
    /// End the command and all it started after this long, and exit with 124
    #[arg(long, value_name = "TIME")]
    timeout: Option<Span>,
    /// Capture the output and print the result as JSON
    #[arg(long)]
    json: bool,
    /// How much of each stream --json keeps [default: 1m]
    #[arg(long, value_name = "SIZE", requires = "json")]
    max_output: Option<Size>,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    argv: Vec<String>,
}

#[derive(Serialize)]
struct CommandReport<'a> {
    #[serde(flatten)]
    command: Captured,
    #[serde(skip_serializing_if = "Option::is_none")]
    workspace: Option<&'a Changes>,
    #[serde(skip_serializing_if = "Option::is_none")]
    hosts: Option<HostsAsked>,
}

#[derive(Serialize)]
struct HostsAsked {
    allowed: Vec<String>,
    denied: Vec<String>,
}

impl ExecArguments {
    pub(super) async fn run(self) -> Result<ExitCode> {
        let sandbox = self.target.open().await?;
        let env = self.env.into_iter().map(|(name, value)| (name, Secret::new(value))).collect();
        let request = session_protocol::Exec { cwd: self.cwd, env, ..self.invocation.request() };
        let command =
            foreground::run(sandbox.session(), request, self.invocation.wiring(), None).await?;
        self.invocation.report(&CommandReport { command, workspace: None, hosts: None })
    }
}

impl RunArguments {
    pub(super) async fn run(self) -> Result<ExitCode> {
        let settings = MergedSettings::for_one_off(&self.settings, backends::READ_COMPOSE).await?;
        let time = self.invocation.timeout.unwrap_or(settings.spec.ttl).duration();
        let source = SandboxSource::one_offs(settings).await?;
        let sandbox = source.open_for(time + TIME_TO_COPY).await?;
        let outcome = self.run_in(&sandbox, time).await;
        let removed = sandbox.remove().await;
        let code = outcome?;
        removed.map(|()| code)
    }

    async fn run_in(&self, sandbox: &AgentSandbox, time: Duration) -> Result<ExitCode> {
        let (session, invocation) = (sandbox.tools.session(), &self.invocation);
        let linger = session.linger()?;
        // The command ends before the container would, which saves the workspace.
        let cutoff = sandbox.work_deadline(Instant::now() + time).await;
        let cutoff = cutoff.as_ref().filter(|_| invocation.timeout.is_none());
        let command =
            foreground::run(session, invocation.request(), invocation.wiring(), cutoff).await;
        let applied = sandbox.take_last_changes().await.context(LOST);
        drop(linger);
        let command = match command {
            Ok(command) => command,
            Err(error) => return Err(with_workspace(error, applied)),
        };
        // The command has run and the workspace has changed, so its result must get out.
        let hosts = sandbox.egress().await.unwrap_or_else(|error| {
            print::warn(format!("cannot list the hosts that the command asked for: {error:#}"));
            None
        });
        let hosts = hosts.map(|it| HostsAsked { allowed: it.reached, denied: it.denied });
        let workspace = applied.as_ref().ok().and_then(Option::as_ref);
        let code = invocation.report(&CommandReport { command, workspace, hosts })?;
        applied?.iter().try_for_each(Changes::ensure_applied)?;
        Ok(code)
    }
}

/// For a command that has no result: says what became of its changes.
fn with_workspace(error: anyhow::Error, applied: Result<Option<Changes>>) -> anyhow::Error {
    let Ok(changes) = applied else { return error.context(LOST) };
    changes.iter().for_each(Changes::note);
    match changes.iter().try_for_each(Changes::ensure_applied) {
        Ok(()) => error,
        Err(not_arrived) => not_arrived.context(error.to_string()),
    }
}

impl Invocation {
    fn request(&self) -> session_protocol::Exec {
        let timeout = self.timeout.map(Span::duration);
        session_protocol::Exec { argv: self.argv.clone(), timeout, ..Default::default() }
    }

    fn wiring(&self) -> Wiring {
        let limit = self.max_output.map_or(DEFAULT_OUTPUT_LIMIT, Size::bytes);
        let capture = self.json.then_some(limit);
        Wiring { interactive: self.interactive, terminal: self.tty, capture }
    }

    fn report(&self, report: &CommandReport) -> Result<ExitCode> {
        let code = ExitCode::from(report.command.exit_code as u8);
        if self.json {
            return print::json(report).map(|()| code);
        }
        if report.command.timed_out {
            let when =
                self.timeout.map_or("at the end of its ttl".into(), |it| format!("after {it}"));
            print::note(format!("error: the command timed out {when}"));
        }
        if report.command.out_of_memory {
            print::note("error: the sandbox ran out of memory, and a process was killed");
            print::note("hint: give it more with --memory");
        }
        report.workspace.into_iter().for_each(Changes::note);
        if let Some(HostsAsked { allowed, denied }) = &report.hosts {
            for (verdict, hosts) in [("allowed", allowed), ("denied", denied)] {
                if !hosts.is_empty() {
                    print::note(format!("{verdict}: {}", text::printable(&hosts.join(", "))));
                }
            }
        }
        Ok(code)
    }
}
