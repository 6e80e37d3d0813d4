//! `forward`.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::process::ExitCode;

use anyhow::{Context, Result, anyhow};
use config::settings::PortNumber;
use futures_util::future::try_join_all;
use model::spec::{InstanceName, ServiceName};
use report::Hint;
use tokio::net::TcpListener;
use tokio::task::LocalSet;

use crate::cli::print;
use crate::instance::Instance;
use crate::{backends, ports};

#[derive(clap::Subcommand)]
pub(super) enum ForwardCommand {
    /// Serve an instance's published ports on this machine's 127.0.0.1, until it or this command ends
    ///
    /// On Kubernetes this is the only way to them. It also serves an engine on another machine.
    #[command(verbatim_doc_comment)]
    Forward {
        /// The instance
        name: InstanceName,
        /// The port that leads to the first of them [default: the instance's, or any free one]
        #[arg(long, value_name = "N")]
        port: Option<PortNumber>,
    },
}

impl ForwardCommand {
    pub(super) async fn run(self) -> Result<ExitCode> {
        let Self::Forward { name, port } = self;
        let instance = Instance::find(&backends::connect().await?, &name).await?;
        LocalSet::new().run_until(forward(&instance, port.map(|port| port.0))).await?;
        print::note(format!("{name} has ended"));
        Ok(ExitCode::SUCCESS)
    }
}

async fn forward(instance: &Instance, mut chosen: Option<u16>) -> Result<()> {
    if !instance.has_running_app() {
        return Err(instance.not_running());
    }
    let record = instance.record().await?;
    let mut by_service = BTreeMap::<_, Vec<_>>::new();
    for (port, usual) in record.launch()?.published() {
        let bind = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port));
        let listener = match chosen.take() {
            Some(port) => {
                bind(port).await.with_context(|| format!("cannot listen on 127.0.0.1:{port}"))?
            }
            None => match bind(usual).await {
                Err(_taken) => bind(0).await?,
                Ok(listener) => listener,
            },
        };
        print::note(format!("{}:{} is at", port.service, port.app));
        print::out(format!("http://{}", listener.local_addr()?))?;
        by_service.entry(&port.service).or_default().push((listener, port.app));
    }
    if by_service.is_empty() {
        return Err(
            anyhow!("{} publishes no port", instance.name).hint("set `port` in sandbox.yaml")
        );
    }
    let hosts = &Vec::from_iter(record.spec.port_hosts.iter().cloned());
    let serving =
        by_service.iter().map(|(service, listeners)| serve(instance, service, listeners, hosts));
    try_join_all(serving).await.map(drop)
}

/// Until the service ends. A session that is merely lost, as when an API server restarts, is opened again.
async fn serve(
    instance: &Instance,
    service: &ServiceName,
    listeners: &[(TcpListener, u16)],
    hosts: &[String],
) -> Result<()> {
    const PAUSE: std::time::Duration = std::time::Duration::from_millis(200);
    const ATTEMPTS: u32 = 25;
    let mut failures = 0;
    loop {
        let now = Instance::containers_of(&instance.backend, &instance.name).await?;
        if !now.app(Some(service)).is_ok_and(|app| app.running) {
            return Ok(());
        }
        match now.session(Some(service)).await {
            Ok(session) => {
                failures = 0;
                let accepting = listeners
                    .iter()
                    .map(|(listener, port)| ports::accept(listener, &session, *port, Some(hosts)));
                tokio::select! {
                    _ = futures_util::future::join_all(accepting) => {}
                    () = async { while !session.is_closed() { tokio::time::sleep(PAUSE).await } } => {}
                }
            }
            Err(error) if failures == ATTEMPTS => return Err(error),
            // The back end may list it as running for a moment after its end.
            Err(_) => failures += 1,
        }
        tokio::time::sleep(PAUSE).await;
    }
}
