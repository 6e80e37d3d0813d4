//! The container that holds a build's proxy. It starts at the first connection, so a cached build
//! needs none, and it ends when its stdin does, even if `manage` is killed.

use std::collections::BTreeSet;
use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use backend::{BuildAudit, ImageOptions};
use bollard::container::{AttachContainerResults, LogOutput};
use bollard::query_parameters::AttachContainerOptions;
use build_link::{MAX_CHUNK, Settings};
use egress_policy::BuildPolicy;
use futures_util::TryStreamExt;
use model::spec::{BuildNetwork, InstanceName, Spec};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::sync::watch;
use wire::audit;
use wire::egress::UpstreamWithLogin;

use crate::containers::ContainerSpec;
use crate::containers::helpers::BuildPart;
use crate::engine::{Engine, Lifetime, TIMEOUT};
use crate::own_images::OwnImage;

/// A build that asks for more hosts and ports than this is ended, since none may go unrecorded.
const MAX_SUBJECTS: usize = 2000;
/// How long the proxy has for its last records.
const LAST_WORDS: Duration = Duration::from_secs(30);

pub(super) struct ProxyContainer<'a> {
    engine: &'a Engine,
    instance: &'a InstanceName,
    spec: &'a Spec,
    upstream_proxy: Option<UpstreamWithLogin>,
    pub(super) audit: BuildAudit,
}

impl<'a> ProxyContainer<'a> {
    pub(super) fn new(
        engine: &'a Engine,
        instance: &'a InstanceName,
        spec: &'a Spec,
        options: &ImageOptions,
    ) -> Self {
        Self {
            engine,
            instance,
            spec,
            upstream_proxy: options.upstream_proxy.clone(),
            audit: BuildAudit::default(),
        }
    }

    /// Answers a door's calls for as long as `build` runs. If the proxy fails, so does the build.
    pub(super) async fn serve<T>(
        &self,
        calls: impl AsyncRead + Unpin,
        answers: impl AsyncWrite + Unpin,
        build: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let (running, over) = watch::channel(());
        let mut served = pin!(self.run(calls, answers, over));
        let built = tokio::select! {
            built = build => built,
            served = &mut served => {
                served.context("the build's proxy failed")?;
                bail!("the build's proxy ended before the build did");
            }
        };
        drop(running);
        let served = tokio::time::timeout(LAST_WORDS, served).await.map_err(anyhow::Error::new);
        built.and_then(|built| served.flatten().context("the build's proxy failed").map(|()| built))
    }

    pub(super) async fn container(&self, part: BuildPart) -> Result<ContainerSpec> {
        Ok(OwnImage::Egress.helpers(self.engine, self.instance).await?.build_part(part))
    }

    async fn run(
        &self,
        calls: impl AsyncRead + Unpin,
        mut answers: impl AsyncWrite + Unpin,
        mut over: watch::Receiver<()>,
    ) -> Result<()> {
        let mut calls = BufReader::with_capacity(MAX_CHUNK, calls);
        tokio::select! {
            biased;
            _ = over.changed() => return Ok(()),
            first = calls.fill_buf() => drop(first?),
        }
        let settings = serde_json::to_string(&self.settings().await?)? + "\n";
        let container = self.container(BuildPart::Proxy).await?;
        let name = self.engine.create(&container, Lifetime::WhileAttached).await?;
        let outcome = async {
            let AttachContainerResults { mut output, mut input } = self.start(&name).await?;
            let mut is_over = over.clone();
            let send = async {
                input.write_all(settings.as_bytes()).await?;
                tokio::select! {
                    biased;
                    _ = is_over.changed() => {}
                    copied = tokio::io::copy_buf(&mut calls, &mut input) => drop(copied?),
                }
                anyhow::Ok(input.shutdown().await?)
            };
            let receive = async {
                let (mut records, mut subjects) = (Vec::new(), BTreeSet::new());
                while let Some(chunk) = output.try_next().await? {
                    match chunk {
                        LogOutput::StdErr { message } => {
                            records.extend(message);
                            self.take_records(&mut records, &mut subjects)?;
                        }
                        answer => tokio::select! {
                            biased;
                            _ = over.changed() => {}
                            written = answers.write_all(answer.as_ref()) => written?,
                        },
                    }
                }
                if over.has_changed().is_ok() { bail!("it ended early") } else { Ok(()) }
            };
            tokio::try_join!(send, receive).map(drop)
        };
        self.engine.then_remove(&name, outcome.await).await
    }

    /// Takes the whole lines out of the proxy's stderr. One that is no record says why it failed.
    fn take_records(
        &self,
        text: &mut Vec<u8>,
        subjects: &mut BTreeSet<audit::Subject>,
    ) -> Result<()> {
        let whole = text.iter().rposition(|&byte| byte == b'\n').map_or(0, |last| last + 1);
        for line in text.drain(..whole).as_slice().split_inclusive(|&byte| byte == b'\n') {
            let record: audit::AuditRecord = serde_json::from_slice(line)
                .map_err(|_| anyhow!("{}", String::from_utf8_lossy(line).trim()))?;
            subjects.extend(record.subject().cloned());
            self.audit.add([record]);
        }
        ensure!(subjects.len() <= MAX_SUBJECTS, "the build asked for over {MAX_SUBJECTS} hosts");
        Ok(())
    }

    async fn start(&self, name: &str) -> Result<AttachContainerResults> {
        let (stream, stdin, stdout, stderr) = (true, true, true, true);
        let options =
            AttachContainerOptions { stream, stdin, stdout, stderr, ..Default::default() };
        let attached = self.engine.docker.attach_container(name, Some(options)).await?;
        self.engine.start(name).await?;
        Ok(attached)
    }

    async fn settings(&self) -> Result<Settings> {
        let only = match &self.spec.build_network {
            BuildNetwork::Listed(hosts) => Some(hosts.iter().cloned().collect()),
            BuildNetwork::Public | BuildNetwork::Open => None,
        };
        // Asked on the engine's host, which need not be this machine.
        let addresses =
            async { self.engine.ask(&self.container(BuildPart::Host).await?, TIMEOUT).await };
        let host_addresses = addresses.await.context("cannot list the host's addresses")?;
        let policy = BuildPolicy { only, host_addresses };
        Ok(Settings {
            policy,
            dns: self.spec.dns.clone(),
            upstream_proxy: self.upstream_proxy.clone(),
        })
    }
}
