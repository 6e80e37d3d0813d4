//! Guesses why an app did not come up, and what would mend it.

use egress_policy::Hostname;
use model::plan::{Launch, PlannedService};
use model::spec::Limits;
use session_protocol::Status;
use wire::disk::Excess;
use wire::layout::{LAST_WORDS_MEMORY, LAST_WORDS_PROCESSES};

use crate::complaints::Complaints;
use crate::unwritable::Unwritable;

const IN_ITS_FILE: &str = "in the Compose file";

pub(super) struct Symptoms<'a> {
    pub(super) launch: &'a Launch,
    pub(super) service: &'a PlannedService,
    pub(super) output: &'a str,
    pub(super) out_of_memory: bool,
    /// From its supervisor, if that still runs.
    pub(super) status: Option<Status>,
    pub(super) denied: Vec<String>,
    /// The instance goes on running, and so takes no new setting.
    pub(super) stays_up: bool,
}

impl Symptoms<'_> {
    pub(super) fn hints(&self) -> Vec<String> {
        let hints = [
            self.read_only(),
            self.memory(),
            self.processes(),
            self.space(),
            Complaints::in_text(self.output).namespace_hint(),
            self.disk(),
            self.port(),
            self.hosts(),
        ];
        hints.into_iter().flatten().collect()
    }

    fn read_only(&self) -> Option<String> {
        let found = Unwritable::find(self.service, self.output)?;
        let problem = found.problem();
        Some(format!(
            "{problem}; {}",
            Unwritable::remedy(&self.launch.plan, &[found], self.stays_up)
        ))
    }

    fn memory(&self) -> Option<String> {
        let was_killed = self.out_of_memory
            || self.output.contains(LAST_WORDS_MEMORY)
            || self.status.as_ref().is_some_and(|status| status.oom_kills > 0);
        let (instance, own) = self.limits();
        was_killed.then(|| {
            let remedy = if own.memory < instance.memory { IN_ITS_FILE } else { "with --memory" };
            format!("it reached the memory limit of {}; raise it {remedy}", own.memory)
        })
    }

    fn processes(&self) -> Option<String> {
        let was_refused = self.output.contains(LAST_WORDS_PROCESSES)
            || self.status.as_ref().is_some_and(|status| status.pids_limit_hits > 0);
        let (instance, own) = self.limits();
        was_refused.then(|| {
            let remedy = if own.pids < instance.pids { IN_ITS_FILE } else { "with --pids" };
            format!("it reached the limit of {} processes; raise it {remedy}", own.pids)
        })
    }

    /// The instance's, and those that hold for the service.
    fn limits(&self) -> (Limits, Limits) {
        (self.launch.plan.limits, self.service.running.limits(self.launch.plan.limits))
    }

    fn space(&self) -> Option<String> {
        Complaints::in_text(self.output).of_space.then(|| {
            format!(
                "/tmp holds {}; raise it with `limits: {{tmp: 1g}}`",
                self.launch.plan.limits.tmp
            )
        })
    }

    fn disk(&self) -> Option<String> {
        let limit = self.launch.plan.limits.disk;
        let excess = Excess::at_end_of(self.output).filter(|excess| excess.is_over_limit());
        excess.map(|_| format!("the disk limit is {limit}; raise it with --disk"))
    }

    fn port(&self) -> Option<String> {
        let status = self.status.as_ref().filter(|status| status.released)?;
        let awaited =
            self.launch.plan.ports.iter().find(|port| port.service == self.service.name)?;
        Some(match status.listening.iter().find(|port| **port != awaited.app) {
            Some(other) if self.launch.plan.is_single_app() => {
                format!("it listens on port {other}; if that is the one, set `port: {other}`")
            }
            Some(other) => format!("it listens on port {other}; see `ports` in the Compose file"),
            None => "if it only needs longer, raise --wait".to_owned(),
        })
    }

    fn hosts(&self) -> Option<String> {
        let hosts = self.denied.iter().filter_map(|name| name.parse::<Hostname>().ok());
        let flags: Vec<_> = hosts.take(5).map(|host| format!("--allow {host}")).collect();
        (!flags.is_empty()).then(|| {
            let flags = flags.join(" ");
            format!("it was refused a host; if you trust it, add it to `egress`, or start with {flags}, which replaces that list")
        })
    }
}
