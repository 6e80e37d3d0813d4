//! What this back end remembers of a launch. It is stored in the record, as `placement.backend`.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use model::plan::{Launch, PlannedService, Subnet};
use model::spec::{RuntimeName, ServiceName};
use serde::{Deserialize, Serialize};
use wire::layout::GATE_FILE;
use wire::lending::NAME_FILES;

/// The name of a service's start gate in its volume of files. See `launch::gate`.
/// Running containers of earlier releases bind it by this name.
pub(crate) const GATE: &str = "ticket";

/// It can be the uplink of a proxy that listens on nothing there.
pub(crate) const DEFAULT_BRIDGE: &str = "bridge";

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct DockerPlacement {
    pub(crate) egress_image: String,
    pub(crate) internal: BTreeMap<ServiceName, Network>,
    pub(crate) uplink: Option<Network>,
    /// Where the engine keeps each service's volume of files.
    pub(crate) file_folders: BTreeMap<ServiceName, String>,
    /// Where it keeps the control volume, if the app has its name files from there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) names_folder: Option<String>,
    /// That of the apps. `None` is the engine's default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) runtime: Option<Runtime>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Network {
    pub(crate) name: String,
    /// The bridge's name on the engine's host.
    pub(crate) bridge: String,
    pub(crate) subnet: Subnet,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Runtime {
    pub(crate) name: RuntimeName,
    /// By its name or its program's. The supervisor refuses to start if this is wrong.
    pub(crate) is_gvisor: bool,
}

impl DockerPlacement {
    pub(crate) fn of(launch: &Launch) -> Result<Self> {
        Self::deserialize(&launch.placement.backend)
            .context("the instance was not started on Docker")
    }

    pub(crate) fn is_under_gvisor(&self) -> bool {
        self.runtime.as_ref().is_some_and(|runtime| runtime.is_gvisor)
    }

    /// The files that are bound from volumes: each source on the engine's host, and its path in the
    /// container. A volume itself cannot be mounted on a file.
    pub(crate) fn bound_files<'a>(&self, service: &'a PlannedService) -> Vec<(String, &'a str)> {
        let names = self
            .names_folder
            .iter()
            .flat_map(|folder| NAME_FILES.map(|(file, path)| (format!("{folder}/{file}"), path)));
        let Some(folder) = self.file_folders.get(&service.name) else { return names.collect() };
        let copies = service.files.iter().enumerate();
        let copies = copies.map(|(index, file)| (format!("{folder}/{index}"), file.to.as_str()));
        let gate = service.needs_start_gate().then(|| (format!("{folder}/{GATE}"), GATE_FILE));
        copies.chain(gate).chain(names).collect()
    }

    pub(crate) fn networks_of<'a>(
        &'a self,
        service: &'a PlannedService,
    ) -> impl Iterator<Item = &'a Network> {
        service.networks.iter().filter_map(|name| self.internal.get(name))
    }
}

#[cfg(test)]
mod tests {
    use model::record::Record;

    use super::*;

    #[test]
    fn a_launch_of_version_1_keeps_its_networks_and_folders() {
        let record = Record::parse(include_bytes!("../../manage/tests/formats/instance-v1.json"));
        let placed = DockerPlacement::of(record.unwrap().launch().unwrap()).unwrap();
        let network = &placed.internal[&ServiceName::default_network()];
        assert_eq!(
            [&network.name, &network.bridge],
            ["paddock-shop_net_default", "br-7363400dd467"]
        );
        assert_eq!(placed.uplink.unwrap().name, "paddock-shop_uplink");
        assert_eq!(placed.egress_image, "paddock-egress:703b2522b0c0");
        assert_eq!(placed.file_folders.len(), 1);
    }
}
