//! The other end of the Python package: serves one sandbox over stdin and stdout.
//!
//! Each message is a line of JSON followed by raw bytes, so that files cross unencoded. Calls run
//! concurrently, and each reply carries the number of its request.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::stream::{FuturesUnordered, StreamExt, try_unfold};
use host::signals;
use report::{error, events};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use session_protocol::{Exec, Failure, Search};
use tokio::io::{
    AsyncBufRead, AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader,
};
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;
use wire::Secret;
use workspace::Changes;

use crate::agent::{AgentSandbox, Applied, SandboxSource};
use crate::tools::shell;

pub(crate) const PROTOCOL: u32 = 1;
/// The reply to this call, which nobody makes, says that the sandbox is ready. A second one, at
/// the end, says whether the last changes arrived.
const READY: u64 = 0;
/// The kind of error for a change that is not in the host's folder. The call's result comes too.
const NOT_ARRIVED: &str = "workspace";

#[derive(Deserialize)]
struct PythonRequest {
    id: u64,
    /// How many bytes follow the line.
    size: u64,
    /// Read later, so that one bad argument fails one call.
    call: Value,
}

/// Timeouts are in seconds.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum PythonCall {
    Execute {
        command: ScriptOrArguments,
        timeout: Option<f64>,
        cwd: Option<String>,
        env: BTreeMap<String, Secret>,
        output_limit: Option<u64>,
    },
    Repl {
        code: String,
        timeout: f64,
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
#[serde(untagged, expecting = "a command is a string or a list of strings")]
enum ScriptOrArguments {
    Script(String),
    Arguments(Vec<String>),
}

#[derive(Default)]
struct PythonReply {
    result: Value,
    parts: Vec<Vec<u8>>,
    not_arrived: Option<anyhow::Error>,
}

/// Ends when stdin does or on request, after the calls under way have been cancelled and their changes applied.
pub(crate) async fn serve(source: SandboxSource) -> Result<()> {
    let sandbox = source.open().await?;
    let (input, output) = rmcp::transport::stdio_pipes();
    let output = Mutex::new(output);
    let served = serve_calls(&sandbox, input, &output).await;
    sandbox.apply_last_changes().await;
    sandbox.close().await;
    let not_arrived = source.ensure_all_arrived().err();
    // A client that was killed, or that never calls `close`, reads no reply.
    not_arrived.iter().map(error::describe).for_each(events::warn);
    answer(&output, READY, Ok(PythonReply { not_arrived, ..PythonReply::default() })).await;
    served
}

async fn serve_calls(
    sandbox: &AgentSandbox,
    input: impl AsyncRead + Unpin,
    output: &Mutex<impl AsyncWrite + Unpin>,
) -> Result<()> {
    let ending = signals::on_termination()?;
    let mut requests = std::pin::pin!(try_unfold(BufReader::new(input), async |mut input| {
        anyhow::Ok(receive(&mut input).await?.map(|request| (request, input)))
    }));
    let mut calls = FuturesUnordered::new();
    let mut cancellers: HashMap<u64, CancellationToken> = HashMap::new();
    answer(output, READY, Ok(PythonReply::default())).await;

    let outcome = loop {
        let (PythonRequest { id, call, .. }, data) = tokio::select! {
            Some(id) = calls.next() => {
                cancellers.remove(&id);
                continue;
            }
            () = ending.cancelled() => break Ok(()),
            request = requests.next() => match request {
                Some(Ok(request)) => request,
                Some(Err(error)) => break Err(error),
                None => break Ok(()),
            },
        };
        // A process that the client forked can keep stdin from ending.
        if call == "close" {
            break Ok(());
        }
        if call == "cancel" {
            cancellers.get(&id).inspect(|it| it.cancel());
            continue;
        }
        let cancel = cancellers.entry(id).or_insert_with(|| ending.child_token()).clone();
        calls.push(async move {
            answer(output, id, perform(sandbox, call, &data, &cancel).await).await;
            id
        });
    };
    ending.cancel();
    while calls.next().await.is_some() {}
    outcome
}

async fn receive(
    input: &mut (impl AsyncBufRead + Unpin),
) -> Result<Option<(PythonRequest, Vec<u8>)>> {
    let mut line = String::new();
    if input.read_line(&mut line).await? == 0 {
        return Ok(None);
    }
    let request: PythonRequest = serde_json::from_str(&line).context("a request is malformed")?;
    let mut data = Vec::new();
    input.take(request.size).read_to_end(&mut data).await?;
    ensure!(data.len() as u64 == request.size, "a request was cut short");
    Ok(Some((request, data)))
}

async fn perform(
    sandbox: &AgentSandbox,
    call: Value,
    data: &[u8],
    cancel: &CancellationToken,
) -> Result<PythonReply> {
    let tools = &sandbox.tools;
    match serde_json::from_value(call).context("an argument is wrong")? {
        PythonCall::Execute { command, timeout, cwd, env, output_limit } => {
            let argv = match command {
                ScriptOrArguments::Script(script) => shell::bash(&script),
                ScriptOrArguments::Arguments(argv) => argv,
            };
            let timeout = timeout.map(seconds).transpose()?;
            let exec = Exec { argv, cwd, env, timeout, output_limit, ..Exec::default() };
            let mut applied = sandbox.change(cancel, tools.session().execute(exec, data)).await?;
            let parts =
                [&mut applied.value.stdout, &mut applied.value.stderr].map(std::mem::take).into();
            Ok(PythonReply { parts, ..with_changes(applied)? })
        }
        PythonCall::Repl { code, timeout } => with_changes(
            sandbox.change(cancel, sandbox.evaluate(&code, seconds(timeout)?, None)).await?,
        ),
        PythonCall::Ls { path } => reply(sandbox.look(cancel, tools.list(&path)).await?),
        PythonCall::Read { path } => {
            let content = sandbox.look(cancel, tools.read(&path)).await?;
            Ok(PythonReply { parts: vec![content], ..PythonReply::default() })
        }
        PythonCall::Write { path } => {
            with_warnings(sandbox.change(cancel, tools.write(&path, data)).await?)
        }
        PythonCall::Edit { path, old, new, all } => {
            with_warnings(sandbox.change(cancel, tools.edit(&path, &old, &new, all)).await?)
        }
        PythonCall::Grep { path, search } => {
            reply(sandbox.look(cancel, tools.grep(&path, search)).await?)
        }
        PythonCall::Glob { path, pattern } => {
            reply(sandbox.look(cancel, tools.glob(&path, &pattern)).await?)
        }
    }
}

async fn answer(output: &Mutex<impl AsyncWrite + Unpin>, id: u64, reply: Result<PythonReply>) {
    let (mut fields, parts) = match reply {
        Ok(PythonReply { result, parts, not_arrived }) => {
            let describe = |it| json!({ "kind": NOT_ARRIVED, "message": error::describe(it) });
            (json!({ "result": result, "error": not_arrived.as_ref().map(describe) }), parts)
        }
        Err(error) => {
            let kind = error.downcast_ref::<Failure>().map(|failure| failure.kind);
            let message = error::describe(&error);
            (json!({ "error": { "kind": kind, "message": message } }), Vec::new())
        }
    };
    fields["id"] = id.into();
    fields["sizes"] = parts.iter().map(Vec::len).collect();
    let mut output = output.lock().await;
    let write = async {
        for part in [format!("{fields}\n").into_bytes()].iter().chain(&parts) {
            output.write_all(part).await?;
        }
        output.flush().await
    };
    // A client that has gone has closed stdin too, which ends the rest.
    let _ = write.await;
}

fn reply(value: impl Serialize) -> Result<PythonReply> {
    Ok(PythonReply { result: serde_json::to_value(value)?, ..PythonReply::default() })
}

fn with_changes(applied: Applied<impl Serialize>) -> Result<PythonReply> {
    let mut reply = reply(applied.value)?;
    reply.result["workspace"] = serde_json::to_value(applied.changes)?;
    Ok(PythonReply { not_arrived: applied.arrival.err(), ..reply })
}

/// For a result that has no room for the changes.
fn with_warnings(applied: Applied<impl Serialize>) -> Result<PythonReply> {
    applied.changes.iter().flat_map(Changes::problems).for_each(events::warn);
    Ok(PythonReply { not_arrived: applied.arrival.err(), ..reply(applied.value)? })
}

fn seconds(number: f64) -> Result<Duration> {
    let span = Duration::try_from_secs_f64(number).ok().filter(|span| !span.is_zero());
    span.with_context(|| format!("a timeout is a positive number of seconds, not {number}"))
}
