//! Chooses the back end. No other module names one.

use std::env;
use std::sync::{Arc, OnceLock};

use anyhow::{Result, anyhow, ensure};
use backend::{Programs, SharedBackend};
use backend_docker::{Engine, LocalBuilder};
use backend_kube::{Cluster, Target};
use clap::ValueEnum;
use config::stack::ComposeReader;
use embedded::Program;
use report::Hint;

/// Whatever runs a stack, Compose is what reads its files.
pub(crate) const READ_COMPOSE: ComposeReader = backend_docker::read_compose;

const PROGRAMS: Programs = Programs {
    hash: embedded::HASH,
    egress_proxy: || embedded::programs([Program::EgressProxy]).concat(),
    supervisor_and_probe: || embedded::programs([Program::Supervisor, Program::Probe]),
    demo: || embedded::programs([Program::Demo]).concat(),
};

static FLAGS: OnceLock<BackendFlags> = OnceLock::new();

// They come before the command. No file has a say, since a project's may be untrusted.
#[derive(Debug, Default, clap::Args)]
pub(crate) struct BackendFlags {
    /// What runs the containers [default: SANDBOX_BACKEND, or docker]
    #[arg(long, value_name = "KIND")]
    backend: Option<Kind>,
    /// The kubeconfig's context [default: SANDBOX_CONTEXT, or its current one]
    #[arg(long, value_name = "C")]
    context: Option<String>,
    /// The cluster's namespace [default: SANDBOX_NAMESPACE, or the context's]
    #[arg(long, value_name = "N")]
    namespace: Option<String>,
    /// Where images for the cluster are pushed, such as registry.example.com/team/paddock [default: SANDBOX_REGISTRY]
    #[arg(long, value_name = "R")]
    registry: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Kind {
    Docker,
    Kubernetes,
}

impl BackendFlags {
    /// For the rest of this process.
    pub(crate) fn apply(self) {
        FLAGS.get_or_init(|| self);
    }
}

/// To the cluster that was chosen, or else to the engine that `docker` would use.
pub async fn connect() -> Result<SharedBackend> {
    Ok(match cluster()? {
        None => Arc::new(Engine::connect(PROGRAMS).await?),
        Some(target) => Arc::new(
            Cluster::connect(&target, PROGRAMS, Box::new(LocalBuilder::new(PROGRAMS))).await?,
        ),
    })
}

/// Whether no instance starts without Docker's tools.
pub(crate) fn is_docker() -> bool {
    matches!(cluster(), Ok(None))
}

/// The versions of Compose and of the client that builds images.
pub(crate) async fn tool_versions() -> (Result<String>, Result<String>) {
    tokio::join!(backend_docker::compose_version(), backend_docker::client_version())
}

/// What a cluster's administrator must apply.
pub(crate) async fn manifest() -> Result<String> {
    let target = cluster()?.ok_or_else(|| anyhow!("Docker needs no manifest"));
    backend_kube::manifest(&target.hint("manage --backend kubernetes doctor --manifest")?).await
}

fn cluster() -> Result<Option<Target>> {
    let BackendFlags { backend, context, namespace, registry } =
        FLAGS.get_or_init(BackendFlags::default);
    let variable =
        |name: &str| env::var(format!("SANDBOX_{name}")).ok().filter(|it| !it.is_empty());
    let named = |name: String| {
        Kind::from_str(&name, true)
            .map_err(|_| anyhow!("SANDBOX_BACKEND is {name:?}, and not docker or kubernetes"))
    };
    let kind = backend.map(Ok).or_else(|| variable("BACKEND").map(named)).transpose()?;
    if kind != Some(Kind::Kubernetes) {
        let has_flags = [context, namespace, registry].iter().any(|flag| flag.is_some());
        ensure!(!has_flags, "--context, --namespace and --registry need --backend kubernetes");
        return Ok(None);
    }
    Ok(Some(Target {
        context: context.clone().or_else(|| variable("CONTEXT")),
        namespace: namespace.clone().or_else(|| variable("NAMESPACE")),
        registry: registry.clone().or_else(|| variable("REGISTRY")),
    }))
}
