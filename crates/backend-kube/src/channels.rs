//! Sessions, the control channel and logs. The first two run over `exec`, in containers of our own user,
//! since a pod's `exec` cannot choose one.

use std::sync::Arc;

use anyhow::{Context, Result};
use async_trait::async_trait;
use backend::{ByteStream, Channels, Container, ControlChannel, LogQuery, Termination};
use model::plan::EGRESS;
use model::spec::InstanceName;
use report::Hint;
use session::Session;
use wire::layout::{EGRESS_PROXY, SUPERVISOR};

use crate::Cluster;
use crate::api::{Command, Kind};
use crate::disposable::Disposable;
use crate::listing::{self, Address};
use crate::marks::PodNotes;
use crate::pod::{self, DOOR};

#[async_trait]
impl Channels for Cluster {
    async fn open_session(&self, instance: &InstanceName, service: &str) -> Result<Session> {
        let opened = self.relay(&instance.project(), service, None).await;
        opened.hint(format!("it may just have ended; `manage status {instance}` says"))
    }

    async fn open_control(&self, instance: &InstanceName) -> Result<ControlChannel> {
        let command = Command {
            pod: &instance.project(),
            container: EGRESS,
            argv: &[EGRESS_PROXY, "control"],
        };
        self.api.exec(command).await.map(ControlChannel::new)
    }

    async fn wait(&self, instance: &InstanceName, service: &str) -> Result<i64> {
        let member = |pod: &_| {
            listing::members(pod, &PodNotes::of(pod).ok()?)
                .into_iter()
                .find(|it| it.service == service)
        };
        let has_ended =
            |pod: &_| pod::has_ended(pod) || member(pod).is_none_or(|it| it.exit_code.is_some());
        let pod = self.main_pod(instance).await?.context("its pod is gone")?;
        let pod =
            self.api.await_state(Kind::Pods, pod, has_ended).await?.context("its pod is gone")?;
        member(&pod).and_then(|it| it.exit_code).with_context(|| format!("{service} has never run"))
    }

    async fn termination(&self, container: &Container) -> Result<Option<Termination>> {
        let Address { pod, container, uid } = Address::of(container);
        let pod = self.api.get(Kind::Pods, pod).await?.filter(|pod| pod["metadata"]["uid"] == uid);
        let was_killed =
            |pod| pod::state_of(&pod, container)["terminated"]["reason"] == "OOMKilled";
        Ok(pod.map(|pod| Termination { ran_out_of_memory: was_killed(pod) }))
    }

    /// The node keeps stdout and stderr as one.
    fn logs(&self, container: &Container, query: LogQuery) -> ByteStream {
        let Address { pod, container, .. } = Address::of(container);
        self.api.log(pod, container, query)
    }
}

impl Cluster {
    /// With a pod that it `owns`, the service ends and the pod is deleted when the session does.
    pub(crate) async fn relay(
        &self,
        pod: &str,
        service: &str,
        owns: Option<Arc<Disposable>>,
    ) -> Result<Session> {
        let argv = [SUPERVISOR, "relay", service, "--own"];
        let argv = &argv[..3 + usize::from(owns.is_some())];
        let mut relay = self.api.exec(Command { pod, container: DOOR, argv }).await?;
        if let Some(pod) = owns {
            relay = pod.kept_by(relay);
        }
        Session::open(relay.reader, relay.writer).await
    }
}
