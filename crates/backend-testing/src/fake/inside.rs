//! Stands in for the supervisor and for `egress`, over their real protocols.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use async_trait::async_trait;
use backend::{ByteStream, Channels, Container, ControlChannel, Duplex, LogQuery, Termination};
use egress_policy::{HostChanges, Hostname};
use futures_util::{StreamExt, stream};
use model::plan::EGRESS;
use model::spec::{InstanceName, MountPath};
use serde_json::{Value, json};
use session::Session;
use session_protocol::{CallEvent, Failure, FailureKind, FileOperation, Incoming, Request, Stream};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, DuplexStream};
use wire::egress::{self, Description};
use wire::layout::{HOST_CHANGES_FILE, RECORD_FILE};

use super::world::World;
use super::{Fake, apps};

#[async_trait]
impl Channels for Fake {
    async fn open_session(&self, instance: &InstanceName, service: &str) -> Result<Session> {
        self.call("open_session").await.map(drop)?;
        self.supervise(instance.resource(service), false).await
    }

    async fn open_control(&self, instance: &InstanceName) -> Result<ControlChannel> {
        self.call("open_control").await.map(drop)?;
        self.serve_control(instance, false).map(ControlChannel::new)
    }

    async fn wait(&self, instance: &InstanceName, service: &str) -> Result<i64> {
        let id = instance.resource(service);
        let life = self.call("wait").await?.containers.get(&id).context("it is gone")?.life.clone();
        life.cancelled().await;
        self.world().containers.get(&id).and_then(|it| it.info.exit_code).context("it is gone")
    }

    async fn termination(&self, container: &Container) -> Result<Option<Termination>> {
        Ok(self
            .call("termination")
            .await?
            .containers
            .get(&container.id)
            .map(|_| Termination::default()))
    }

    fn logs(&self, container: &Container, _: LogQuery) -> ByteStream {
        let log = self.world().containers.get(&container.id).map(|it| it.log.clone());
        stream::iter(log.map(|log| Ok(log.into()))).boxed()
    }
}

impl Fake {
    /// With `is_attached`, the container goes with the session.
    pub(super) async fn supervise(&self, id: String, is_attached: bool) -> Result<Session> {
        let (fake, container) = (self.clone(), id.clone());
        let Duplex { reader, writer } = self.connect(id, is_attached, |far| async move {
            let (reader, writer) = tokio::io::split(far);
            let accept = |call| drop(tokio::spawn(fake.clone().answer(container.clone(), call)));
            session_protocol::serve(reader, writer, accept).await;
        })?;
        Session::open(reader, writer).await
    }

    pub(super) fn serve_control(
        &self,
        instance: &InstanceName,
        is_attached: bool,
    ) -> Result<Duplex> {
        let (fake, name) = (self.clone(), instance.clone());
        self.connect(instance.resource(EGRESS), is_attached, |far| async move {
            let (reader, mut writer) = tokio::io::split(far);
            let mut lines = BufReader::new(reader).lines();
            while let Ok(Some(line)) = lines.next_line().await {
                let request = serde_json::from_str(&line).expect("manage sends only requests");
                let call = if matches!(request, egress::ControlRequest::Provision(_)) {
                    "provision"
                } else {
                    "control"
                };
                let reply =
                    fake.call(call).await.and_then(|mut world| control(&mut world, &name, request));
                let reply = format!("{}\n", json!(reply.map_err(|error| error.to_string())));
                let _client_has_left = writer.write_all(reply.as_bytes()).await;
            }
        })
    }

    /// A stream to `serve`, which is cut when the container ends.
    fn connect<Served: Future + Send + 'static>(
        &self,
        id: String,
        is_attached: bool,
        serve: impl FnOnce(DuplexStream) -> Served,
    ) -> Result<Duplex> {
        let (fake, life) = (self.clone(), self.world().running(&id)?.life.clone());
        let (near, far) = tokio::io::duplex(1 << 16);
        let served = serve(far);
        tokio::spawn(async move {
            life.run_until_cancelled(served).await;
            fake.world().containers.retain(|other, _| !is_attached || *other != id);
        });
        let (reader, writer) = tokio::io::split(near);
        Ok(Duplex { reader: Box::pin(reader), writer: Box::pin(writer) })
    }

    async fn answer(self, id: String, mut call: Incoming) {
        let reply = self.perform(&id, &mut call).await;
        call.output
            .reply(reply.map_err(|error| Failure::new(FailureKind::Other, error.to_string())));
    }

    async fn perform(&self, id: &str, call: &mut Incoming) -> Result<Value> {
        match call.request.clone() {
            Request::Release(release) => apps::run(&mut *self.call("release").await?, id, release)?,
            Request::Status => return Ok(json!(apps::status(self.world().running(id)?))),
            Request::WaitPort(_) => {
                if self.world().running(id)?.release.as_ref().is_none_or(|it| it.argv != ["/demo"])
                {
                    call.controls.recv().await;
                }
            }
            Request::Pause => {
                call.output.send(Stream::Stdout, b".").await?;
                call.controls.recv().await;
            }
            Request::File { path, operation: FileOperation::Read } => {
                let (volume, path) = self.locate(id, &path)?;
                let content = self.world().read(&volume, &path)?.context("no such file")?;
                call.output.send(Stream::Stdout, &content).await?;
            }
            Request::File { path, operation: FileOperation::Write { .. } } => {
                let ((volume, path), mut content) = (self.locate(id, &path)?, Vec::new());
                while let CallEvent::Data(_, data) = call.input.next().await? {
                    content.extend(data);
                }
                self.world().write(&volume, &path, &content)?;
            }
            other => bail!("the fake has no {other:?}"),
        }
        Ok(Value::Null)
    }

    /// The volume that holds `path`, and the path in there.
    fn locate(&self, id: &str, path: &str) -> Result<(String, PathBuf)> {
        let volumes = self.world().running(id)?.volumes.clone();
        let within = |(at, name): (MountPath, String)| {
            Some((name, Path::new(path).strip_prefix(at.as_str()).ok()?.into()))
        };
        volumes.into_iter().find_map(within).context("read-only file system")
    }
}

fn control(
    world: &mut World,
    name: &InstanceName,
    request: egress::ControlRequest,
) -> Result<Description> {
    let text = |bytes: Option<Vec<u8>>| bytes.map(String::from_utf8).transpose();
    let parse = |hosts: &[String]| {
        hosts.iter().map(|host| host.parse()).collect::<Result<BTreeSet<Hostname>, _>>()
    };
    let stored = text(world.read_state(name, HOST_CHANGES_FILE)?)?;
    let mut changes: HostChanges = stored.map(|text| text.parse()).transpose()?.unwrap_or_default();
    let mut hosts = world.running(&name.resource(EGRESS))?.hosts.clone();
    match &request {
        egress::ControlRequest::Provision(provision) => {
            hosts = Some(parse(&provision.hosts)?);
            world.write_state(name, RECORD_FILE, provision.record.as_bytes())?;
            if let Some(deadline) = provision.one_off_until {
                let ours = world.containers.values_mut().filter(|it| it.instance == *name);
                ours.for_each(|container| container.deadline = deadline);
            }
        }
        egress::ControlRequest::Allow { hosts } => changes.set(parse(hosts)?, true),
        egress::ControlRequest::Revoke { hosts } => changes.set(parse(hosts)?, false),
        egress::ControlRequest::Extend { seconds, .. } => {
            let ours = world.containers.values_mut().filter(|it| it.instance == *name);
            ours.for_each(|container| container.deadline += seconds);
        }
        egress::ControlRequest::Describe => {}
        egress::ControlRequest::Audit => bail!("{}", egress::UNREADABLE),
        egress::ControlRequest::Expect { .. } => return Ok(Description::default()),
    }
    if !matches!(request, egress::ControlRequest::Describe | egress::ControlRequest::Extend { .. })
    {
        world.write_state(name, HOST_CHANGES_FILE, changes.to_string().as_bytes())?;
    }
    let (record, egress) =
        (text(world.read_state(name, RECORD_FILE)?)?, world.running(&name.resource(EGRESS))?);
    egress.hosts = hosts.map(|hosts| changes.over(&hosts).iter().cloned().collect());
    Ok(Description {
        provisioned: egress.hosts.is_some(),
        deadline: egress.deadline,
        hosts: egress.hosts.iter().flatten().map(ToString::to_string).collect(),
        host_changes: Some(changes.to_string()),
        record,
        ..Description::default()
    })
}
