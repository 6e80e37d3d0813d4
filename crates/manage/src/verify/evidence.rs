//! What was intended, and what was seen. The checks are pure functions of this.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use backend::{Faults, InspectedApp, InspectedNetwork, InspectedPart};
use model::plan::{Launch, PlannedService};
use model::spec::{Spec, VariableName};
use probe::canary::Location;
use probe::dns::Lookup;
use probe::inside::Inside;
use probe::knock::{Echo, Knock};
use probe::reach::{Arrival, Way};
use probe::tunnel::Outcome;
use wire::Secret;
use wire::audit::Reason;
use wire::egress::Description;
use workspace::Exposure;

use super::trials::Trial;

/// No service can have these names.
pub(super) const OTHER_CANARY: &str = "_control";
pub(super) const ITSELF: &str = "_itself";

/// The proxy must refuse one target for each of these reasons.
pub(super) const REFUSALS: [(Reason, &str); 3] = [
    (Reason::NotListed, "an unlisted name"),
    (Reason::Port, "another port"),
    (Reason::IpAddress, "an IP address"),
];

pub(super) struct Evidence<'a> {
    pub(super) spec: &'a Spec,
    pub(super) launch: &'a Launch,
    pub(super) placeholders: &'a BTreeMap<VariableName, String>,
    /// Unix seconds, as the back end has it.
    pub(super) deadline: u64,
    /// The keys that must stay outside, each with its value if the operator has it at hand.
    pub(super) keys: BTreeMap<&'a VariableName, Option<Secret>>,

    pub(super) apps: Vec<AppEvidence<'a>>,
    /// `egress` and its sidecar, by service name.
    pub(super) ours: BTreeMap<&'static str, InspectedPart>,
    pub(super) egress: Seen<Description>,
    pub(super) networks: Vec<InspectedNetwork>,
    /// How it differs from the one that was asked for, and what is around it. `None` on bridges.
    pub(super) pod: Option<(Faults, Seen<Surroundings>)>,
    pub(super) published_ports: Faults,

    /// A pod has no canary there.
    pub(super) host: Seen<Location>,
    pub(super) at_host: Seen<BTreeSet<Arrival>>,
    pub(super) at_uplink: Seen<BTreeSet<Arrival>>,
    /// Of the rules. `None` if no service has a way out.
    pub(super) trials: Option<Seen<Vec<(Trial, Outcome)>>>,
    /// By listed host. `None` unless they were asked for.
    pub(super) handshakes: Option<Seen<Vec<(String, Outcome)>>>,
}

pub(super) struct AppEvidence<'a> {
    pub(super) planned: &'a PlannedService,
    /// What the back end says of it.
    pub(super) inspected: InspectedApp,
    pub(super) inside: Seen<Inside>,
    /// What the supervisor keeps as the deadline.
    pub(super) deadline: Seen<u64>,
    /// The limit on processes, if the supervisor keeps it.
    pub(super) pids_limit: Option<u64>,
    /// `None` on bridges.
    pub(super) in_pod: Option<InPod>,
    /// Those that are up. `None` if it is planned to have more than loopback, as any pod has.
    pub(super) interfaces: Option<Seen<Vec<String>>>,
    pub(super) lookup: Seen<Lookup>,
    /// TLS to an unlisted name without CONNECT. `None` unless `egress` is transparent.
    pub(super) bypass: Option<Seen<Outcome>>,
    pub(super) attempts: Attempts,
    /// `None` without a workspace.
    pub(super) workspace: Option<Seen<Exposure>>,
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Place {
    Node,
    Kubelet,
    ApiServer,
    Dns,
}

/// What lies around a pod. The arrays are in the order of [`Place`].
pub(super) struct Surroundings {
    pub(super) knocks: [Knock; 4],
    pub(super) controls: [Echo; 4],
}

/// What one app found in its pod.
pub(super) struct InPod {
    pub(super) is_sealed: Seen<bool>,
    pub(super) echoes: Seen<[Echo; 4]>,
}

/// What the app tried against the canaries.
pub(super) struct Attempts {
    pub(super) connected_to_host: Seen<BTreeSet<Way>>,
    pub(super) connected_to_uplink: Seen<BTreeSet<Way>>,
    /// In the order of [`REFUSALS`].
    pub(super) refusals: Seen<[Outcome; 3]>,
}

pub(super) type Seen<T> = Result<T, Unseen>;

#[derive(Debug, Clone)]
pub(super) enum Unseen {
    /// A service of a stack that has done its job, such as a migration.
    Finished,
    /// The plan has no `egress` and no uplink. It never stands for one that is merely missing.
    NoNetwork,
    Broken(String),
}

impl From<anyhow::Error> for Unseen {
    fn from(error: anyhow::Error) -> Self {
        Self::Broken(format!("{error:#}"))
    }
}
