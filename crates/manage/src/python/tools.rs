//! Commands, processes, Python and files, for a program's sandbox.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use report::events;
use serde::{Deserialize, Serialize};
use serde_json::json;
use session::{Captured, DEFAULT_OUTPUT_LIMIT, Output, Process, ProcessOutput};
use session_protocol::{Control, Exec, Search, Stream};
use wire::Secret;
use workspace::Changes;

use super::feed::Feed;
use super::messages::{Caller, Reply};
use super::served::Served;
use crate::agent::Applied;
use crate::tools::{Tap, shell};

/// Timeouts are in seconds. A `process` is the number of a call that streams.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum ToolCall {
    Execute(CommandCall),
    /// It replies first when the command has started.
    Spawn(CommandCall),
    Repl {
        code: String,
        timeout: f64,
        #[serde(default)]
        streams: bool,
    },
    Output {
        process: u64,
    },
    Leave {
        process: u64,
    },
    Forget {
        process: u64,
    },
    Input {
        process: u64,
    },
    EndInput {
        process: u64,
    },
    Kill {
        process: u64,
    },
    /// Tells of the changes that did not arrive, and that no call has told of.
    Arrival {},
    Url {
        port: u16,
    },
    Ls {
        path: String,
    },
    Read {
        path: String,
    },
    Write {
        path: String,
    },
    Edit {
        path: String,
        old: String,
        new: String,
        all: bool,
    },
    Grep {
        path: String,
        search: Search,
    },
    Glob {
        path: String,
        pattern: String,
    },
}

#[derive(Deserialize)]
pub(super) struct CommandCall {
    command: ScriptOrArguments,
    timeout: Option<f64>,
    cwd: Option<String>,
    env: BTreeMap<String, Secret>,
    output_limit: Option<u64>,
    #[serde(default)]
    streams: bool,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a command is a string or a list of strings")]
enum ScriptOrArguments {
    Script(String),
    Arguments(Vec<String>),
}

impl ToolCall {
    pub(super) async fn perform(
        self,
        served: &Served,
        data: &[u8],
        caller: &Caller,
    ) -> Result<Reply> {
        let (sandbox, cancel) = (&served.sandbox, &caller.cancel);
        let tools = &sandbox.tools;
        match self {
            Self::Execute(call) if call.streams => {
                stream(served, call.exec()?, Some(data), caller).await
            }
            Self::Execute(call) => with_output(
                sandbox.change(cancel, tools.session().execute(call.exec()?, data)).await?,
            ),
            Self::Spawn(call) => stream(served, call.exec()?, None, caller).await,
            Self::Repl { code, timeout, streams } => {
                let timeout = seconds(timeout)?;
                let run = async |tap: Option<&Tap>| {
                    with_changes(
                        sandbox.change(cancel, sandbox.evaluate(&code, timeout, tap)).await?,
                    )
                };
                if !streams {
                    return run(None).await;
                }
                let feed = served.add_feed(caller, Feed::with_reader());
                feed.carry(cancel, async |tap| run(Some(tap)).await).await
            }
            Self::Output { process } => {
                // A call that failed before it had a feed wrote nothing, and its own reply says why.
                let batch = match served.feed(process) {
                    Ok(feed) => feed.next().await,
                    Err(_) => Default::default(),
                };
                let name = |stream| if stream == Stream::Stderr { "stderr" } else { "stdout" };
                let (streams, parts): (Vec<_>, _) =
                    batch.pieces.into_iter().map(|(stream, data)| (name(stream), data)).unzip();
                Ok(Reply {
                    parts,
                    ..Reply::of(json!({ "skipped": batch.skipped, "streams": streams }))?
                })
            }
            Self::Leave { process } => {
                served.feed(process)?.leave();
                Ok(Reply::default())
            }
            Self::Forget { process } => {
                served.forget_feed(process);
                Ok(Reply::default())
            }
            Self::Input { process } => {
                let feed = served.feed(process)?;
                let write = async {
                    let is_ended = feed.is_input_ended.lock().await;
                    ensure!(!*is_ended, "the process's stdin is closed");
                    let input = feed.input.get().context("the process has not started")?;
                    input.send(Stream::Stdin, data).await.ok().context("the process has ended")
                };
                Reply::of(
                    cancel.run_until_cancelled(write).await.context("the call was cancelled")??,
                )
            }
            Self::EndInput { process } => {
                let feed = served.feed(process)?;
                if !std::mem::replace(&mut *feed.is_input_ended.lock().await, true) {
                    feed.input.get().inspect(|input| input.end_input());
                }
                Ok(Reply::default())
            }
            Self::Kill { process } => {
                let feed = served.feed(process)?;
                feed.wind_up();
                feed.input.get().inspect(|input| input.control(Control::End));
                Ok(Reply::default())
            }
            Self::Arrival {} => Ok(Reply {
                not_arrived: served.source.ensure_all_arrived().err(),
                ..Reply::default()
            }),
            Self::Url { port } => Reply::of(served.ports.url(port)?),
            Self::Ls { path } => Reply::of(sandbox.look(cancel, tools.list(&path)).await?),
            Self::Read { path } => {
                let content = sandbox.look(cancel, tools.read(&path)).await?;
                Ok(Reply { parts: vec![content], ..Reply::default() })
            }
            Self::Write { path } => {
                with_warnings(sandbox.change(cancel, tools.write(&path, data)).await?)
            }
            Self::Edit { path, old, new, all } => {
                with_warnings(sandbox.change(cancel, tools.edit(&path, &old, &new, all)).await?)
            }
            Self::Grep { path, search } => {
                Reply::of(sandbox.look(cancel, tools.grep(&path, search)).await?)
            }
            Self::Glob { path, pattern } => {
                Reply::of(sandbox.look(cancel, tools.glob(&path, &pattern)).await?)
            }
        }
    }
}

impl CommandCall {
    fn exec(self) -> Result<Exec> {
        let Self { command, timeout, cwd, env, output_limit, streams: _ } = self;
        let argv = match command {
            ScriptOrArguments::Script(script) => shell::bash(&script),
            ScriptOrArguments::Arguments(argv) => argv,
        };
        let timeout = timeout.map(seconds).transpose()?;
        Ok(Exec { argv, cwd, env, timeout, output_limit, ..Exec::default() })
    }
}

/// With no `stdin`, it is a process in the background, whose input comes in calls of its own.
async fn stream(
    served: &Served,
    mut exec: Exec,
    stdin: Option<&[u8]>,
    caller: &Caller,
) -> Result<Reply> {
    let limit = exec.output_limit.take().unwrap_or(DEFAULT_OUTPUT_LIMIT);
    let feed = if stdin.is_some() { Feed::with_reader() } else { Feed::default() };
    let (feed, session) = (served.add_feed(caller, feed), served.sandbox.tools.session());
    let run = async |tap: &Tap| {
        let Process { input, output } = session.spawn(exec)?;
        let input = feed.input.get_or_init(|| input);
        let begin = async {
            match stdin {
                // The command is free to end without reading.
                Some(stdin) => {
                    input.send(Stream::Stdin, stdin).await.map_or((), |()| input.end_input())
                }
                // Calls are answered in order, so a failure to start arrives before this does.
                None => session.stat("/").await.map_or((), |_| caller.tell(Reply::default())),
            }
            std::future::pending().await
        };
        tokio::select! {
            biased;
            captured = pass_on(output, limit, tap) => captured,
            never = begin => never,
        }
    };
    let work = async |tap: &Tap| match stdin {
        Some(_) => served.sandbox.change(&caller.cancel, run(tap)).await,
        None => served.sandbox.change_unattended(&caller.cancel, run(tap)).await,
    };
    with_output(feed.carry(&caller.cancel, work).await?)
}

async fn pass_on(mut output: ProcessOutput, limit: u64, tap: &Tap) -> Result<Captured> {
    let mut captured = Captured::default();
    loop {
        match output.next().await? {
            Output::Data(stream, data) => {
                captured.add(stream, &data, limit);
                tap.send((stream, data)).await?;
            }
            Output::Exit(exit) => return Ok(captured.ended(exit)),
        }
    }
}

fn with_output(mut applied: Applied<Captured>) -> Result<Reply> {
    let parts = [&mut applied.value.stdout, &mut applied.value.stderr].map(std::mem::take).into();
    Ok(Reply { parts, ..with_changes(applied)? })
}

fn with_changes(applied: Applied<impl Serialize>) -> Result<Reply> {
    let mut result = serde_json::to_value(applied.value)?;
    result["workspace"] = serde_json::to_value(applied.changes)?;
    Ok(Reply { not_arrived: applied.arrival.err(), ..Reply::of(result)? })
}

/// For a result that has no room for the changes.
fn with_warnings(applied: Applied<impl Serialize>) -> Result<Reply> {
    applied.changes.iter().flat_map(Changes::problems).for_each(events::warn);
    Ok(Reply { not_arrived: applied.arrival.err(), ..Reply::of(applied.value)? })
}

fn seconds(number: f64) -> Result<Duration> {
    let span = Duration::try_from_secs_f64(number).ok().filter(|span| !span.is_zero());
    span.with_context(|| format!("a timeout is a positive number of seconds, not {number}"))
}
