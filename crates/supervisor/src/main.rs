//! PID 1 of a sandboxed container, and the small helpers that share its binary.

mod app;
mod as_root;
mod cgroup;
mod children;
mod consumption;
mod cpu_time;
mod crowd;
mod deadline;
mod disk;
mod door;
mod exec;
mod families;
mod files;
mod gvisor;
mod health;
mod init;
mod job;
mod job_calls;
mod lending;
mod orders;
mod owner;
mod ports;
mod priority;
mod relay;
mod restart;
mod runs;
mod seal;
mod sessions;
mod shutdown;
mod standstill;
mod state;
mod streams;
mod surroundings;
mod survey;
mod sys;
mod terminal;
mod tunnel;
mod ulimits;

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use wire::layout::{EXIT_OUR_FAULT, ROOT_IS_OPEN};
use wire::pod::{Doorway, Entrance, Tenant};

use crate::relay::Errand;

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
    match run(&arguments) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            report(format_args!("{error:#}"));
            ExitCode::from(EXIT_OUR_FAULT)
        }
    }
}

fn run(arguments: &[&str]) -> Result<()> {
    let seconds = |text: &str| text.parse().context("--until takes Unix seconds");
    match arguments {
        // These have new volumes, or run nothing of an app's.
        ["init", "--until", until, .., "--stdio"] => {
            init::run(seconds(until)?, state::Sessions::Stdio)
        }
        ["init", "--until", until, tmpfs @ ..] => {
            // In a pod, the same are owned. `manage fs` must still be able to mend the groups.
            if orders::given::<Tenant>()?.is_none_or(|tenant| !tenant.is_owned) {
                surroundings::check_groups()?;
            }
            surroundings::check_tmpfs(tmpfs)?;
            init::run(seconds(until)?, state::Sessions::Relayed)
        }
        ["relay"] => relay::run(&Entrance::default(), Errand::Session),
        ["relay", service] => relay::run(&entrance_of(service)?, Errand::Session),
        ["relay", service, "--own"] => relay::run(&entrance_of(service)?, Errand::Own),
        ["door", "--until", until] => door::keep(&orders::required()?, seconds(until)?),
        ["idle", patience] => door::idle(Duration::from_secs(patience.parse()?)),
        ["groundwork"] => steward::lay(&orders::required()?),
        ["fill"] => steward::fill_all(&orders::required()?),
        ["steward", command @ ..] => steward::run(command),
        ["seal", bridges @ ..] if !bridges.is_empty() => {
            bridges.iter().try_for_each(|it| seal::run(it))
        }
        ["usage", folders @ ..] if !folders.is_empty() => disk::print_usage(folders),
        ["survey"] => survey::print(false),
        ["survey", wire::survey::FOR_ROOT] => survey::print(true),
        ["open-root"] => open_root(),
        ["renew"] => renewal::serve(io::stdin().lock(), io::stdout()),
        ["hold"] => Ok(io::copy(&mut io::stdin(), &mut io::sink()).map(drop)?),
        _ => bail!(
            "usage: supervisor init --until UNIX [TMPFS...] [--stdio] | relay [SERVICE [--own]] | door --until UNIX | idle SECONDS | groundwork | fill | steward ... | seal BRIDGE... | usage DIR... | survey | open-root | renew | hold"
        ),
    }
}

fn entrance_of(service: &str) -> Result<Entrance> {
    orders::required::<Doorway>()?.remove(service).context("the pod has no such service")
}

/// Sticky, so that the app can make files in `/` and yet rename nothing of root's.
fn open_root() -> Result<()> {
    rustix::fs::chmod("/", rustix::fs::Mode::from_raw_mode(0o1777))?;
    Ok(io::stdout().write_all(ROOT_IS_OPEN.as_bytes()).and_then(|()| io::stdout().flush())?)
}

/// The one place that prints. The line goes to the container's log.
fn report(message: impl Display) {
    let _ = writeln!(io::stderr(), "paddock: {message}");
}
