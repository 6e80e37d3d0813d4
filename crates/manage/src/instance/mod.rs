//! An instance as the engine knows it, found by its labels.

mod allowlist;
mod control;
mod extend;
mod listing;
pub(crate) mod record;
mod state_volume;
pub(crate) mod status;
pub(crate) mod stopping;
mod teardown;
mod volumes;

use std::collections::HashMap;

use anyhow::{Context, Result, anyhow};
use bollard::models::Volume;
use model::plan::VolumeKind;
use model::spec::{InstanceName, ServiceName};
use report::Hint;
use session::Session;
use wire::layout::SUPERVISOR;

pub(crate) use self::allowlist::{HOST_FILES, host_changes, hosts_in};
pub(crate) use self::control::Control;
pub(crate) use self::record::Record;
pub(crate) use self::state_volume::Stored;
pub(crate) use self::volumes::{create_volume, kind_of};
use crate::engine::{Engine, Stream, labels};
use crate::lock::Lock;
use self::listing::Parts;

/// A snapshot of the containers and volumes that carry one name.
#[derive(Clone)]
pub(crate) struct Instance {
    pub(crate) engine: Engine,
    pub(crate) name: InstanceName,
    /// Of every role, helpers included.
    pub(crate) containers: Vec<Member>,
    pub(crate) volumes: Vec<Volume>,
    /// The names of volumes that the engine made unasked. See [`volumes`].
    pub(crate) strays: Vec<String>,
}

#[derive(Debug, Clone)]
pub(crate) struct Member {
    pub(crate) id: String,
    pub(crate) labels: HashMap<String, String>,
    pub(crate) running: bool,
    /// Set once it has run and ended.
    pub(crate) exit_code: Option<i64>,
    /// Published ports of the host, in the plan's order.
    pub(crate) host_ports: Vec<u16>,
}

impl Instance {
    /// An instance that exists, running or not.
    pub(crate) async fn find(engine: &Engine, name: &InstanceName) -> Result<Self> {
        Self::look_up(engine, name).await?.existing()
    }

    /// Whatever carries the name, which may be nothing.
    pub(crate) async fn look_up(engine: &Engine, name: &InstanceName) -> Result<Self> {
        Self::one(engine, name, Parts::All).await
    }

    /// Only its containers. The engine lists no volume while it deletes any, which can take minutes.
    pub(crate) async fn containers_of(engine: &Engine, name: &InstanceName) -> Result<Self> {
        Self::one(engine, name, Parts::Containers).await
    }

    /// For a command that works on its settings or its data, of which a one-off has none.
    pub(crate) async fn lock(engine: &Engine, name: &InstanceName) -> Result<(Self, Lock)> {
        let (instance, lock) = Self::lock_any(engine, name).await?;
        if instance.is_one_off() {
            return Err(anyhow!(
                "{name} is a sandbox of `run`, `mcp` or Python, and keeps nothing"
            )
            .hint(format!("`manage stop {name}` ends it")));
        }
        Ok((instance, lock))
    }

    /// For a command that changes it.
    pub(crate) async fn lock_any(engine: &Engine, name: &InstanceName) -> Result<(Self, Lock)> {
        let lock = Lock::instance(engine, name).await?;
        Ok((Self::look_up(engine, name).await?.less_a_killed_import().await?, lock))
    }

    /// Everything that carries a name, in order of names: one-offs and leftovers too.
    pub(crate) async fn all(engine: &Engine) -> Result<Vec<Self>> {
        Self::list(engine, labels::INSTANCE, Parts::All).await
    }

    pub(crate) async fn refresh(&self) -> Result<Self> {
        Self::look_up(&self.engine, &self.name).await
    }

    pub(crate) async fn without_volumes(&self) -> Result<Self> {
        Self::containers_of(&self.engine, &self.name).await
    }

    pub(crate) fn exists(&self) -> bool {
        let has_parts = !self.volumes.is_empty() || self.members().next().is_some();
        has_parts && !self.has_volume(VolumeKind::Importing)
    }

    pub(crate) fn existing(self) -> Result<Self> {
        if self.exists() {
            return Ok(self);
        }
        Err(anyhow!("there is no instance named {}", self.name)
            .hint("`manage ls` shows those that exist"))
    }

    /// `gc` deletes a one-off's volumes, so each of them must say so itself.
    pub(crate) fn is_one_off(&self) -> bool {
        self.all_labels().any(labels::is_one_off)
            && self.volumes.iter().all(|volume| labels::is_one_off(&volume.labels))
    }

    pub(crate) fn has_volume(&self, kind: VolumeKind) -> bool {
        self.volumes.iter().any(|volume| volume.name == kind.of(&self.name))
    }

    /// The containers that make up the running instance: the apps, `egress` and its sidecar.
    pub(crate) fn members(&self) -> impl Iterator<Item = &Member> {
        self.containers
            .iter()
            .filter(|member| [labels::APP, labels::EGRESS].contains(&member.role()))
    }

    pub(crate) fn apps(&self) -> impl Iterator<Item = &Member> {
        self.containers.iter().filter(|member| member.role() == labels::APP)
    }

    pub(crate) fn helpers(&self) -> impl Iterator<Item = &Member> {
        self.containers.iter().filter(|member| member.role() == labels::HELPER)
    }

    pub(crate) fn egress(&self) -> Option<&Member> {
        self.members().find(|member| member.service() == labels::EGRESS)
    }

    /// The container of the named service, which may be left out where there is only one.
    pub(crate) fn app(&self, service: Option<&ServiceName>) -> Result<&Member> {
        if self.apps().next().is_none() {
            return Err(self.not_running());
        }
        let names: Vec<&str> = self.apps().map(Member::service).collect();
        let name = choose_service(&self.name, &names, service)?;
        self.apps().find(|member| member.service() == name).context("the service is gone")
    }

    pub(crate) async fn session(&self, service: Option<&ServiceName>) -> Result<Session> {
        let app = self.app(service)?;
        if !app.running {
            return Err(self.not_running());
        }
        open_session(&self.engine, &app.id).await
    }

    pub(crate) async fn control(&self) -> Result<Control> {
        let egress =
            self.egress().filter(|egress| egress.running).ok_or_else(|| self.not_running())?;
        Control::open(&self.engine, &egress.id).await
    }

    pub(crate) fn not_running(&self) -> anyhow::Error {
        let name = &self.name;
        anyhow!("{name} is not running")
            .hint(format!("`manage status {name}` says why, and `manage start {name}` starts it"))
    }

    /// Discards what one left. The caller holds the lock, so no import is under way.
    async fn less_a_killed_import(self) -> Result<Self> {
        if !self.has_volume(VolumeKind::Importing) {
            return Ok(self);
        }
        self.remove().await.map(|()| Self::empty(&self.engine, &self.name))
    }

    fn empty(engine: &Engine, name: &InstanceName) -> Self {
        Self {
            engine: engine.clone(),
            name: name.clone(),
            containers: Vec::new(),
            volumes: Vec::new(),
            strays: Vec::new(),
        }
    }

    fn all_labels(&self) -> impl Iterator<Item = &HashMap<String, String>> {
        let containers = self.containers.iter().map(|member| &member.labels);
        containers.chain(self.volumes.iter().map(|volume| &volume.labels))
    }
}

impl Member {
    pub(crate) fn label(&self, key: &str) -> &str {
        self.labels.get(key).map_or("", String::as_str)
    }

    pub(crate) fn role(&self) -> &str {
        self.label(labels::ROLE)
    }

    pub(crate) fn service(&self) -> &str {
        self.label(labels::SERVICE)
    }
}

pub(crate) async fn open_session(engine: &Engine, container: &str) -> Result<Session> {
    let Stream { reader, writer } = engine.exec_stream(container, &[SUPERVISOR, "relay"]).await?;
    Session::open(reader, writer).await
}

/// The one of `names` that the user means.
pub(crate) fn choose_service<'a>(
    instance: &InstanceName,
    names: &[&'a str],
    wanted: Option<&ServiceName>,
) -> Result<&'a str> {
    let problem = match (wanted, names) {
        (None, [only]) => return Ok(only),
        (None, _) => anyhow!("{instance} has several services"),
        (Some(wanted), _) => match names.iter().find(|name| **name == wanted.as_str()) {
            Some(name) => return Ok(name),
            None => anyhow!("{instance} has no service {wanted}"),
        },
    };
    let mut names = names.to_vec();
    names.sort_unstable();
    Err(problem.hint(format!("choose with --service: {}", names.join(", "))))
}
