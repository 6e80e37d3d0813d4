//! What `status` says of one service.

use backend::Container;
use serde::Serialize;
use session_protocol::{Health, HealthState, Restarts, Status};

use crate::instance::ailments;

#[derive(Serialize)]
pub(super) struct ServiceReport {
    pub(super) name: String,
    running: bool,
    exit_code: Option<i64>,
    pub(super) ports: Vec<PortReport>,
    /// `None` until its policy has restarted it.
    restarts: Option<Restarts>,
    /// `None` unless a check runs.
    health: Option<Health>,
    /// `None` until a coding agent has been begun in it.
    agent: Option<AgentReport>,
}

#[derive(Serialize)]
struct AgentReport {
    /// `None` while it is at work.
    exit_code: Option<u8>,
}

#[derive(Serialize)]
pub(super) struct PortReport {
    /// The service's own.
    pub(super) port: u16,
    /// `None` where only `manage forward` leads to it.
    pub(super) url: Option<String>,
}

impl ServiceReport {
    /// `status` is its supervisor's, if that answered.
    pub(super) fn new(app: &Container, status: Option<&Status>, ports: Vec<PortReport>) -> Self {
        let job = status.and_then(|status| status.job);
        Self {
            name: app.service.clone(),
            running: app.running,
            exit_code: app.exit_code,
            ports,
            restarts: status.and_then(|status| status.restarts),
            health: status.and_then(|status| status.health.clone()),
            agent: job.map(|job| AgentReport { exit_code: job.exit.map(|exit| exit.code) }),
        }
    }

    /// Its own, then one for each line that its check last printed.
    pub(super) fn rows(&self) -> Vec<(&'static str, String)> {
        let mut facts = vec![match self.exit_code {
            Some(code) => format!("exited with code {code}"),
            None if self.restarts.is_some_and(|it| it.is_waiting) => "restarting".to_owned(),
            None if self.running => "running".to_owned(),
            None => "not started".to_owned(),
        }];
        facts.extend(self.health.as_ref().map(|health| match health.state {
            HealthState::Starting => "not yet healthy".to_owned(),
            HealthState::Healthy => "healthy".to_owned(),
            HealthState::Unhealthy => "unhealthy".to_owned(),
        }));
        facts.extend(self.restarts.map(ailments::restarts));

        let check = self.health.as_ref().and_then(|health| health.last_check.as_ref());
        let output = check.into_iter().flat_map(|check| ailments::check_output(&check.output));
        let output = output.map(|line| ("check", format!("{}: {line}", self.name)));
        let own = ("service", format!("{}: {}", self.name, facts.join(", ")));
        let agent = self.agent.iter().map(|agent| match agent.exit_code {
            Some(code) => ("agent", format!("exited with code {code}")),
            None => ("agent", "at work".to_owned()),
        });
        [own].into_iter().chain(agent).chain(output).collect()
    }
}
