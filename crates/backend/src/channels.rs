//! Ways into and out of single containers.

use anyhow::Result;
use async_trait::async_trait;
use model::spec::InstanceName;
use session::Session;

use crate::{ByteStream, Container, ControlChannel};

#[async_trait]
pub trait Channels: Send + Sync {
    /// To the supervisor of a service that runs.
    async fn open_session(&self, instance: &InstanceName, service: &str) -> Result<Session>;

    /// To an `egress` that runs.
    async fn open_control(&self, instance: &InstanceName) -> Result<ControlChannel>;

    /// Waits until the service does not run, and returns its exit code.
    async fn wait(&self, instance: &InstanceName, service: &str) -> Result<i64>;

    /// `None` if the container is gone, or on its way there.
    async fn termination(&self, container: &Container) -> Result<Option<Termination>>;

    /// A line at a time. It is untrusted, and the back end bounds its size.
    fn logs(&self, container: &Container, query: LogQuery) -> ByteStream;
}

/// What the platform knows of a container's end, beside its exit code.
#[derive(Debug, Clone, Copy, Default)]
pub struct Termination {
    /// Some process in it was killed for want of memory, at any time.
    pub ran_out_of_memory: bool,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct LogQuery {
    /// Go on until the container ends.
    pub follow: bool,
    pub last_lines: Option<u32>,
    pub stdout_only: bool,
}
