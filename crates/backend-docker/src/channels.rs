//! Sessions, the control channel and logs. The first two run over `docker exec`.

use anyhow::Result;
use async_trait::async_trait;
use backend::{ByteStream, Channels, Container, ControlChannel, LogQuery, Termination};
use model::plan::EGRESS;
use model::spec::InstanceName;
use session::Session;
use wire::layout::{EGRESS_PROXY, SUPERVISOR};

use crate::engine::Engine;

#[async_trait]
impl Channels for Engine {
    async fn open_session(&self, instance: &InstanceName, service: &str) -> Result<Session> {
        let relay = self.exec_stream(&instance.resource(service), &[SUPERVISOR, "relay"]).await?;
        Session::open(relay.reader, relay.writer).await
    }

    async fn open_control(&self, instance: &InstanceName) -> Result<ControlChannel> {
        let relay = self.exec_stream(&instance.resource(EGRESS), &[EGRESS_PROXY, "control"]).await;
        relay.map(ControlChannel::new)
    }

    async fn wait(&self, instance: &InstanceName, service: &str) -> Result<i64> {
        self.exit_code(&instance.resource(service)).await
    }

    async fn termination(&self, container: &Container) -> Result<Option<Termination>> {
        let state = self.state_of(&container.id).await?;
        Ok(state.map(|state| Termination { ran_out_of_memory: state.oom_killed == Some(true) }))
    }

    fn logs(&self, container: &Container, query: LogQuery) -> ByteStream {
        self.output(&container.id, query)
    }
}
