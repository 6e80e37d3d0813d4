//! Chooses the back end. No other module names one.

use std::sync::Arc;

use anyhow::Result;
use backend::{Programs, SharedBackend};
use backend_docker::Engine;
use config::stack::ComposeReader;
use embedded::Program;

/// Whatever runs a stack, Compose is what reads its files.
pub(crate) const READ_COMPOSE: ComposeReader = backend_docker::read_compose;

const PROGRAMS: Programs = Programs {
    hash: embedded::HASH,
    egress_proxy: || embedded::programs([Program::EgressProxy]).concat(),
    supervisor_and_probe: || embedded::programs([Program::Supervisor, Program::Probe]),
    demo: || embedded::programs([Program::Demo]).concat(),
};

/// There is one so far: the engine that `docker` would use.
pub async fn connect() -> Result<SharedBackend> {
    Ok(Arc::new(Engine::connect(PROGRAMS).await?))
}

/// The versions of Compose and of the client that builds images.
pub(crate) async fn tool_versions() -> (Result<String>, Result<String>) {
    tokio::join!(backend_docker::compose_version(), backend_docker::client_version())
}
