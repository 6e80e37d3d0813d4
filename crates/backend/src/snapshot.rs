//! The containers and volumes that carry one name, at one moment.

use std::fmt;

use model::Owner;
use model::plan::{EGRESS, Plan, PlannedVolume, VolumeKind};
use model::spec::InstanceName;
use serde::Serialize;
use wire::layout::EXIT_EXPIRED;

#[derive(Debug, Clone)]
pub struct Snapshot {
    pub name: InstanceName,
    /// Of every role, helpers included.
    pub containers: Vec<Container>,
    pub volumes: Vec<VolumeInfo>,
    /// Empty volumes that the platform made unasked.
    pub strays: Vec<String>,
}

#[derive(Debug, Clone, Default)]
pub struct Container {
    pub id: String,
    pub role: Option<Role>,
    /// For a helper, its job.
    pub service: String,
    /// The image as the user named it.
    pub image: String,
    pub running: bool,
    /// Set once it has run and ended.
    pub exit_code: Option<i64>,
    /// Published ports of the host, in the plan's order.
    pub host_ports: Vec<u16>,
    /// Unix seconds, before any `extend`. It tells one launch from another.
    pub deadline: Option<u64>,
    pub one_off: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    App,
    /// `egress` or its sidecar.
    Egress,
    /// A short-lived container of ours that is no part of the running instance.
    Helper,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct VolumeInfo {
    pub name: String,
    pub kind: Option<VolumeKind>,
    pub owner: Option<Owner>,
    /// Any files that it has from an image are noted in the instance's ledger. For a volume that the
    /// first release made, they must be guessed.
    pub in_ledger: bool,
    pub one_off: bool,
    /// On a [`VolumeKind::Deadline`].
    pub deadline: Option<u64>,
    /// On an import's marker, the bytes that the data may take, for a platform that sets storage aside.
    pub room: Option<u64>,
    /// Set by the back end. Later volumes sort later.
    pub created: String,
    /// Set by the back end, if the platform's own clean-up could take it while nothing uses it.
    pub is_prunable: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Running,
    /// Some of it runs and some does not. Nothing is reachable that was not; `start` repairs it.
    Degraded,
    /// Its app ended by itself, or was killed.
    Exited,
    Expired,
    Stopped,
}

impl Snapshot {
    pub fn empty(name: &InstanceName) -> Self {
        Self { name: name.clone(), containers: Vec::new(), volumes: Vec::new(), strays: Vec::new() }
    }

    pub fn exists(&self) -> bool {
        let has_parts = !self.volumes.is_empty() || self.members().next().is_some();
        has_parts && !self.has_volume(VolumeKind::Importing)
    }

    /// `gc` deletes a one-off's volumes, so each of them must say so itself.
    pub fn is_one_off(&self) -> bool {
        (self.containers.iter().any(|it| it.one_off) || !self.volumes.is_empty())
            && self.volumes.iter().all(|volume| volume.one_off)
    }

    pub fn volume(&self, name: &str) -> Option<&VolumeInfo> {
        self.volumes.iter().find(|volume| volume.name == name)
    }

    pub fn has_volume(&self, kind: VolumeKind) -> bool {
        self.volume(&kind.of(&self.name)).is_some()
    }

    /// The containers that make up the running instance: the apps, `egress` and its sidecar.
    pub fn members(&self) -> impl Iterator<Item = &Container> {
        self.containers.iter().filter(|it| matches!(it.role, Some(Role::App | Role::Egress)))
    }

    pub fn member(&self, service: &str) -> Option<&Container> {
        self.members().find(|member| member.service == service)
    }

    pub fn apps(&self) -> impl Iterator<Item = &Container> {
        self.containers.iter().filter(|it| it.role == Some(Role::App))
    }

    pub fn helpers(&self) -> impl Iterator<Item = &Container> {
        self.containers.iter().filter(|it| it.role == Some(Role::Helper))
    }

    pub fn egress(&self) -> Option<&Container> {
        self.member(EGRESS)
    }

    /// A one-off that may reach nothing needs none.
    pub fn lacks_egress(&self) -> bool {
        self.egress().is_none() && !self.members().any(|member| member.one_off)
    }

    /// Unix seconds, after any `extend`.
    pub fn deadline(&self) -> Option<u64> {
        let first = self.members().map(|member| member.deadline).max()?;
        // A one-off's anonymous volumes bear the labels of its container, the first deadline too.
        let markers = self.volumes.iter().filter(|it| it.kind == Some(VolumeKind::Deadline));
        let marked = markers.filter_map(|marker| marker.deadline).max();
        // A pool's sandbox is given its deadline when it is taken, and that may be the earlier one.
        if self.is_one_off() { marked.or(first) } else { marked.max(first) }
    }

    /// `now` is the back end's time.
    pub fn state(&self, now: u64) -> State {
        let is_overdue = self.deadline().is_some_and(|deadline| deadline <= now);
        // An app can exit with that code of its own accord, but `egress` cannot.
        let expired = |member: &Container| {
            member.exit_code == Some(EXIT_EXPIRED.into())
                && (is_overdue || member.role != Some(Role::App))
        };
        if self.members().next().is_none() {
            State::Stopped
        } else if self.members().any(expired) {
            State::Expired
        } else if !self.apps().any(|app| app.running) {
            State::Exited
        } else if self.lacks_egress() || self.members().any(Container::is_down) {
            State::Degraded
        } else {
            State::Running
        }
    }
}

impl Container {
    /// An app that did its work and ended, such as a migration.
    pub fn has_completed(&self) -> bool {
        self.role == Some(Role::App) && self.exit_code == Some(0)
    }

    /// It should run, and does not.
    pub fn is_down(&self) -> bool {
        !self.running && !self.has_completed()
    }
}

impl VolumeInfo {
    pub fn new(name: String, kind: VolumeKind) -> Self {
        Self { name, kind: Some(kind), ..Self::default() }
    }

    pub fn planned(plan: &Plan, volume: &PlannedVolume) -> Self {
        Self {
            owner: Some(volume.owner),
            in_ledger: true,
            one_off: plan.one_off,
            ..Self::new(volume.name.clone(), volume.kind)
        }
    }

    pub fn is_transient(&self) -> bool {
        self.kind.is_some_and(VolumeKind::is_transient)
    }
}

impl State {
    pub fn is_alive(self) -> bool {
        matches!(self, Self::Running | Self::Degraded)
    }
}

impl fmt::Display for State {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&format!("{self:?}").to_lowercase())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn state(app: Option<i64>, egress: Option<i64>, is_overdue: bool) -> State {
        let member = |role, service: &str, exit_code: Option<i64>| Container {
            role: Some(role),
            service: service.to_owned(),
            running: exit_code.is_none(),
            exit_code,
            deadline: Some(1),
            ..Container::default()
        };
        let containers = vec![member(Role::App, "app", app), member(Role::Egress, EGRESS, egress)];
        Snapshot { containers, ..Snapshot::empty(&"a".parse().unwrap()) }.state(is_overdue.into())
    }

    #[test]
    fn an_apps_own_exit_code_is_not_taken_for_expiry() {
        assert_eq!(state(Some(124), None, false), State::Exited);
        assert_eq!(state(Some(124), Some(137), true), State::Expired);
        assert_eq!(state(Some(0), Some(124), true), State::Expired);
        assert_eq!(state(None, Some(137), false), State::Degraded);
        assert_eq!(state(None, None, false), State::Running);
    }
}
