//! The program's command line. In the library, the asynchronous code that it runs is compiled only once.

use std::io::{self, BufRead, Write};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::{env, fs};

use anyhow::{Context, Result};
use clap::{Args, Parser, Subcommand, value_parser};
use egress_policy::{Allowlist, ListItem};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::io::{AsyncBufRead, BufReader};
use wire::audit::AUDIT_FILE;
use wire::layout::{EXIT_EXPIRED, EXIT_OUR_FAULT};

use crate::audit::{Audit, AuditFile};
use crate::instance::Borrower;
use crate::{
    Direct, Ended, Hosts, Proxy, ProxyLimits, Resolver, Server, build, instance, listen, sidecar,
    stop_requested,
};

const HOSTS_VARIABLE: &str = "SANDBOX_EGRESS_HOSTS";

/// A CONNECT proxy to port 443 of exact, listed hosts.
///
/// The hosts come from SANDBOX_EGRESS_HOSTS, separated by commas; @FILE stands for a file with one
/// a line. An empty list denies everything. Each decision is one line of JSON on stdout.
#[derive(Parser)]
#[command(version, args_conflicts_with_subcommands = true, disable_help_subcommand = true)]
struct ProxyCli {
    /// Where to listen. Whoever can connect can use the proxy
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:3128")]
    listen: SocketAddr,
    /// How many tunnels may be open at once
    #[arg(long, value_name = "N", default_value_t = ProxyLimits::default().tunnels)]
    #[arg(value_parser = value_parser!(u32).range(1..=1_000_000))]
    max_tunnels: u32,
    #[command(subcommand)]
    part: Option<ProxyPart>,
}

/// The parts of an instance or a build, which only `manage` runs.
#[derive(Subcommand)]
enum ProxyPart {
    #[command(hide = true)]
    Instance {
        #[command(flatten)]
        lifetime: ProxyLifetime,
        /// Listen only on sockets that the app's supervisor lends, and give the app these files
        #[arg(long, num_args = 2, value_names = ["HOSTS", "RESOLV_CONF"])]
        borrow: Option<Vec<String>>,
    },
    #[command(hide = true)]
    Control,
    #[command(hide = true)]
    HostForward {
        #[command(flatten)]
        lifetime: ProxyLifetime,
        #[arg(required = true)]
        ports: Vec<u16>,
    },
    #[command(hide = true)]
    BuildProxy,
    #[command(hide = true)]
    BuildDoor,
    #[command(hide = true)]
    BuildHost,
}

#[derive(Args)]
struct ProxyLifetime {
    /// The deadline in Unix seconds, unless the deadline file has one
    #[arg(long)]
    until: u64,
    /// Also end when this named pipe does, or with `-` when stdin does. An instance takes control
    /// requests from it, and replies on stderr
    #[arg(long)]
    lifeline: Option<PathBuf>,
}

pub fn main() -> ExitCode {
    let arguments: Vec<_> = env::args_os().collect();
    let (failure, outcome) = match &arguments[..] {
        [name, rest @ ..] if name == build_link::DOOR_PROGRAM => {
            (EXIT_OUR_FAULT, build::step::run(rest).map(|()| Ended::Stopped))
        }
        _ => {
            let cli = ProxyCli::parse();
            (if cli.part.is_some() { EXIT_OUR_FAULT } else { 1 }, run(cli))
        }
    };
    ExitCode::from(match outcome {
        Ok(Ended::Stopped) => 0,
        Ok(Ended::Expired) => EXIT_EXPIRED,
        Err(error) => {
            tell(&format!("error: {error:#}"));
            failure
        }
    })
}

fn run(cli: ProxyCli) -> Result<Ended> {
    let root = Path::new("/");
    match cli.part {
        None => serve(Audit::new(vec![Box::new(io::stdout())])?, async |audit| {
            alone(
                cli.listen,
                ProxyLimits { tunnels: cli.max_tunnels, ..ProxyLimits::default() },
                audit,
            )
            .await
        }),
        Some(ProxyPart::Instance { lifetime: ProxyLifetime { until, lifeline }, borrow }) => {
            let file = AuditFile::open(Path::new(AUDIT_FILE))
                .with_context(|| format!("cannot open {AUDIT_FILE}"))?;
            serve(Audit::stored(file, io::stdout())?, async |audit| {
                let attend = |lifeline: &mut dyn BufRead| {
                    instance::control::relay(root, lifeline, io::stderr()).ok();
                };
                let borrower = borrow.map(|names| Borrower::listen(root, &names)).transpose()?;
                instance::run(root, until, borrower, audit, stop_requested(lifeline, attend)?).await
            })
        }
        Some(ProxyPart::HostForward { lifetime: ProxyLifetime { until, lifeline }, ports }) => {
            serve(Audit::new(Vec::new())?, async |_| {
                sidecar::run(root, until, &ports, stop_requested(lifeline, drain)?).await
            })
        }
        Some(ProxyPart::BuildProxy) => {
            serve(Audit::new(vec![Box::new(io::stderr())])?, async |audit| {
                build::run(calls(), tokio::io::stdout(), audit).await.map(|()| Ended::Stopped)
            })
        }
        Some(ProxyPart::BuildDoor) => serve(Audit::new(Vec::new())?, async |_| {
            build::door::beside_the_steps(calls(), tokio::io::stdout())
                .await
                .map(|()| Ended::Stopped)
        }),
        Some(ProxyPart::BuildHost) => {
            writeln!(io::stdout(), "{}", serde_json::json!(build::own_addresses()?))?;
            Ok(Ended::Stopped)
        }
        Some(ProxyPart::Control) => {
            instance::control::relay(root, io::stdin().lock(), io::stdout())
                .map(|()| Ended::Stopped)
        }
    }
}

fn serve(audit: Arc<Audit>, work: impl AsyncFnOnce(Arc<Audit>) -> Result<Ended>) -> Result<Ended> {
    // The usual soft limit of 1,024 is for programs that use `select`.
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).ok();

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let ended = runtime.block_on(work(Arc::clone(&audit)));
    // Cancels the tunnels that are left, each of which adds its closing record.
    drop(runtime);
    audit.close();
    ended
}

fn drain(lifeline: &mut dyn BufRead) {
    io::copy(lifeline, &mut io::sink()).ok();
}

fn calls() -> impl AsyncBufRead + Unpin {
    BufReader::with_capacity(build_link::MAX_CHUNK, tokio::io::stdin())
}

async fn alone(address: SocketAddr, limits: ProxyLimits, audit: Arc<Audit>) -> Result<Ended> {
    let stop = stop_requested(None, drain)?;
    let hosts = hosts_from_environment().context(HOSTS_VARIABLE)?;
    let count = hosts.iter().count();
    let proxy = Arc::new(Proxy {
        hosts: Arc::new(Hosts::new(hosts)),
        resolver: Arc::new(Resolver::system(&[], limits.dns)?),
        dialler: Box::new(Direct),
        interceptor: Arc::default(),
        questions: Arc::default(),
        audit: Arc::clone(&audit),
        limits,
    });
    let listener = listen(address)
        .with_context(|| format!("cannot listen on {address}; choose another with --listen"))?;
    tell(&format!("listening on {}; hosts allowed: {count}", listener.local_addr()?));
    let mut server = Server::new(audit, limits);
    server.serve_connect(listener, &proxy);
    stop.await;
    server.drain().await;
    Ok(Ended::Stopped)
}

fn hosts_from_environment() -> Result<Allowlist> {
    let entries = env::var_os(HOSTS_VARIABLE).unwrap_or_default();
    let mut hosts = Vec::new();
    for item in ListItem::split(&entries.to_string_lossy())? {
        match item {
            ListItem::Host(host) => hosts.push(host),
            ListItem::File(path) => {
                let list = read_list(&path).with_context(|| path.display().to_string())?;
                hosts.extend(list.iter().cloned());
            }
        }
    }
    Ok(hosts.into_iter().collect())
}

fn read_list(path: &Path) -> Result<Allowlist> {
    Ok(fs::read_to_string(path)?.parse()?)
}

/// The one place that prints for people. A closed stderr is no reason to stop.
fn tell(message: &str) {
    writeln!(io::stderr(), "{message}").ok();
}
