//! An instance as its back end knows it, and what can be done to it short of starting it.

pub(crate) mod ailments;
mod build_audit;
mod excess;
mod extend;
mod hosts;
mod logs;
mod problems;
mod stopping;
mod stored;
mod workspaces;

use std::ops::Deref;

use anyhow::{Context, Result, anyhow};
use backend::{Container, ControlChannel, Lock, Parts, SharedBackend, Snapshot};
use model::plan::VolumeKind;
use model::record::Record;
use model::spec::{InstanceName, ServiceName};
use report::Hint;
use session::Session;
use wire::egress::{ControlRequest, Description};

pub(crate) use self::build_audit::FILE as BUILD_AUDIT_FILE;
pub(crate) use self::extend::extend;
pub(crate) use self::hosts::HostAction;
pub(crate) use self::logs::PREFIX as SAVED_LOG_PREFIX;
pub(crate) use self::problems::{ContainerEnd, Examination};
#[cfg(test)]
pub(crate) use self::stopping::Stopped;
pub(crate) use self::stopping::{delete, discard, stop};
pub(crate) use self::stored::{HOST_FILES, Stored, host_changes, hosts_in};

/// A [`Snapshot`] with the back end that it came from.
#[derive(Clone)]
pub(crate) struct Instance {
    pub(crate) backend: SharedBackend,
    snapshot: Snapshot,
}

impl Deref for Instance {
    type Target = Snapshot;

    fn deref(&self) -> &Snapshot {
        &self.snapshot
    }
}

impl Instance {
    /// An instance that exists, running or not.
    pub(crate) async fn find(backend: &SharedBackend, name: &InstanceName) -> Result<Self> {
        Self::look_up(backend, name).await?.existing()
    }

    /// Whatever carries the name, which may be nothing.
    pub(crate) async fn look_up(backend: &SharedBackend, name: &InstanceName) -> Result<Self> {
        Ok(Self { backend: backend.clone(), snapshot: backend.observe(name, Parts::All).await? })
    }

    /// For a command that must not wait for the list of volumes.
    pub(crate) async fn containers_of(
        backend: &SharedBackend,
        name: &InstanceName,
    ) -> Result<Self> {
        Ok(Self {
            backend: backend.clone(),
            snapshot: backend.observe(name, Parts::Containers).await?,
        })
    }

    /// Everything that carries a name, in order of names: one-offs and leftovers too.
    pub(crate) async fn all(backend: &SharedBackend) -> Result<Vec<Self>> {
        let all = backend.list().await?.into_iter();
        Ok(all.map(|snapshot| Self { backend: backend.clone(), snapshot }).collect())
    }

    pub(crate) fn empty(backend: &SharedBackend, name: &InstanceName) -> Self {
        Self { backend: backend.clone(), snapshot: Snapshot::empty(name) }
    }

    /// For a command that works on its settings or its data, of which a one-off has none.
    pub(crate) async fn lock(
        backend: &SharedBackend,
        name: &InstanceName,
    ) -> Result<(Self, Box<dyn Lock>)> {
        let (instance, lock) = Self::lock_any(backend, name).await?;
        if instance.is_one_off() {
            return Err(anyhow!(
                "{name} is a sandbox of `run`, `mcp` or Python, and keeps nothing"
            )
            .hint(format!("`manage stop {name}` ends it")));
        }
        Ok((instance, lock))
    }

    /// For a command that changes it.
    pub(crate) async fn lock_any(
        backend: &SharedBackend,
        name: &InstanceName,
    ) -> Result<(Self, Box<dyn Lock>)> {
        let lock = take_turn(backend, name).await?;
        Ok((Self::look_up(backend, name).await?.less_a_killed_import().await?, lock))
    }

    pub(crate) async fn refresh(&self) -> Result<Self> {
        Self::look_up(&self.backend, &self.name).await
    }

    pub(crate) fn existing(self) -> Result<Self> {
        if self.exists() {
            return Ok(self);
        }
        Err(anyhow!("there is no instance named {}", self.name)
            .hint("`manage ls` shows those that exist"))
    }

    pub(crate) fn not_running(&self) -> anyhow::Error {
        let name = &self.name;
        anyhow!("{name} is not running")
            .hint(format!("`manage status {name}` says why, and `manage start {name}` starts it"))
    }

    /// The container of the named service, which may be left out where there is only one.
    pub(crate) fn app(&self, service: Option<&ServiceName>) -> Result<&Container> {
        if self.apps().next().is_none() {
            return Err(self.not_running());
        }
        let names: Vec<&str> = self.apps().map(|app| &*app.service).collect();
        let name = choose_service(&self.name, &names, service)?;
        self.apps().find(|app| app.service == name).context("the service is gone")
    }

    /// The same choice among the services of the record, which need not have containers.
    pub(crate) fn recorded_service(
        &self,
        record: &Record,
        wanted: Option<&ServiceName>,
    ) -> Result<ServiceName> {
        let names: Vec<_> = record.layouts.keys().map(ServiceName::as_str).collect();
        choose_service(&self.name, &names, wanted)?.parse()
    }

    pub(crate) async fn session(&self, service: Option<&ServiceName>) -> Result<Session> {
        let app = self.app(service)?;
        if !app.running {
            return Err(self.not_running());
        }
        self.backend.open_session(&self.name, &app.service).await
    }

    pub(crate) async fn control(&self) -> Result<ControlChannel> {
        if !self.has_running_egress() {
            return Err(self.not_running());
        }
        self.backend.open_control(&self.name).await
    }

    /// What `egress` says of itself, if it runs and answers.
    pub(crate) async fn describe(&self) -> Option<Description> {
        self.control().await.ok()?.ask(&ControlRequest::Describe).await.ok()
    }

    /// Deletes everything, the data too.
    pub(crate) async fn remove(&self) -> Result<()> {
        self.backend.remove(self).await
    }

    pub(crate) fn has_running_app(&self) -> bool {
        self.apps().any(|app| app.running)
    }

    pub(crate) fn has_running_egress(&self) -> bool {
        self.egress().is_some_and(|egress| egress.running)
    }

    async fn without_volumes(&self) -> Result<Self> {
        Self::containers_of(&self.backend, &self.name).await
    }

    /// Discards what one left. The caller holds the lock, so no import is under way.
    async fn less_a_killed_import(self) -> Result<Self> {
        if !self.has_volume(VolumeKind::Importing) {
            return Ok(self);
        }
        self.remove().await.map(|()| Self::empty(&self.backend, &self.name))
    }
}

/// Waits for the instance's lock. What the back end starts for us keeps it, should we be killed.
async fn take_turn(backend: &SharedBackend, name: &InstanceName) -> Result<Box<dyn Lock>> {
    let lock = backend.lock(&name.project()).await?;
    lock.share_with_children().map(|()| lock)
}

/// The one of `names` that the user means.
fn choose_service<'a>(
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
