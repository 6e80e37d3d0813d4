//! The container that holds a build's proxy. It starts at the first connection, so a cached build
//! needs none, and it ends when its stdin does, even if `manage` is killed.

use std::net::Ipv4Addr;
use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use bollard::container::{AttachContainerResults, LogOutput};
use bollard::query_parameters::AttachContainerOptions;
use build_link::{MAX_CHUNK, Settings};
use config::{settings, Variables};
use egress_policy::BuildPolicy;
use futures_util::TryStreamExt;
use model::spec::{BuildNetwork, InstanceName, Spec};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::sync::watch;
use wire::egress::UpstreamProxy;
use wire::layout::EGRESS_PROXY;

use crate::compose::Container;
use crate::engine::{Engine, Lifetime};
use crate::runtime;
use super::BuildAudit;

/// How long the proxy has for its last records.
const LAST_WORDS: Duration = Duration::from_secs(30);
const MEMORY: i64 = 512 << 20;

pub(super) struct Proxy<'a> {
    engine: &'a Engine,
    instance: &'a InstanceName,
    spec: &'a Spec,
    variables: &'a Variables,
    pub(super) audit: BuildAudit,
}

impl<'a> Proxy<'a> {
    pub(super) fn new(
        engine: &'a Engine,
        instance: &'a InstanceName,
        spec: &'a Spec,
        variables: &'a Variables,
    ) -> Self {
        Self { engine, instance, spec, variables, audit: BuildAudit::default() }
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

    /// A hardened container with no network, which runs one part of the proxy's program.
    pub(super) async fn container(&self, part: &str) -> Result<Container> {
        let (image, part) =
            (runtime::Image::Egress.ensure(self.engine).await?, format!("build-{part}"));
        let mut container = Container::helper(self.instance, &part, &image, &[&part]);
        container.entrypoint = vec![EGRESS_PROXY.to_owned()];
        (container.mem_limit, container.memswap_limit) = (MEMORY, MEMORY);
        // Its output is the build's traffic.
        container.logging.driver = "none".to_owned();
        container.logging.options.clear();
        Ok(container)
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
        let mut container = self.container("proxy").await?;
        // It listens only on its loopback, so it needs no network of its own.
        container.network_mode = Some("bridge".to_owned());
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
                let mut records = Vec::new();
                while let Some(chunk) = output.try_next().await? {
                    match chunk {
                        LogOutput::StdErr { message } => {
                            records.extend(message);
                            self.audit.take_lines(&mut records)?;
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
        let outcome = outcome.await;
        outcome.and(self.engine.remove(&name).await)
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
        let upstream = self.spec.upstream_proxy.as_ref().map(|proxy| {
            let credentials = settings::proxy_credentials(proxy, self.variables)?;
            anyhow::Ok(UpstreamProxy { host: proxy.host.clone(), port: proxy.port, credentials })
        });
        let upstream_proxy = upstream.transpose()?;
        let host_addresses =
            self.host_addresses().await.context("cannot list the host's addresses")?;
        let policy = BuildPolicy { only, host_addresses };
        Ok(Settings { policy, dns: self.spec.dns.clone(), upstream_proxy })
    }

    /// Asked on the engine's host, which need not be this machine.
    async fn host_addresses(&self) -> Result<Vec<Ipv4Addr>> {
        let mut container = self.container("host").await?;
        container.network_mode = Some("host".to_owned());
        container.userns_mode = Some("host".to_owned());
        let name = self.engine.create(&container, Lifetime::WhileAttached).await?;
        let mut list = Vec::new();
        self.engine.start_attached(&name, true).await?.reader.read_to_end(&mut list).await?;
        self.engine.remove(&name).await?;
        Ok(serde_json::from_slice(&list)?)
    }
}
