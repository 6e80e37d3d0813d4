//! For `verify`: holds the pod as it now is against the launch, and starts the canaries.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use async_trait::async_trait;
use backend::{
    CanarySite, Duplex, Faults, InspectedApp, InspectedPart, InspectedPod, InspectedRuntime,
    Inspection, Inspector, Lent,
};
use futures_util::FutureExt;
use model::Owner;
use model::plan::{EGRESS, Launch, PlannedService};
use serde_json::Value;
use wire::layout::PROBE;

use crate::Cluster;
use crate::api::{Command, items_of, text_of};
use crate::helpers::idler;
use crate::marks::PodNotes;
use crate::pod::{self, DOOR, Difference, Draft, PodPlacement, Resources, Timing};

#[async_trait]
impl Inspector for Cluster {
    async fn inspect(&self, launch: &Launch) -> Result<Inspection> {
        let pod = self.main_pod(&launch.plan.name).await?.context("its pod is gone")?;
        let found = Found {
            differences: pod::differences(&pod::described(launch, Timing::of(&pod)?)?.0, &pod),
            pod,
        };
        let noted = PodNotes::of(&found.pod)?.services;
        let apps = launch
            .plan
            .services
            .iter()
            .zip(&noted)
            .map(|(service, it)| found.app(launch, service, &it.container));
        let egress = launch.plan.has_egress().then(|| {
            let hardening = found
                .faults(EGRESS, &[""])
                .require(pod::is_running(&found.pod, EGRESS), "it is not running");
            (EGRESS, InspectedPart { shown: found.pod.clone(), hardening })
        });
        let node = text_of(&found.pod["status"]["hostIP"])
            .parse()
            .context("its node has no IPv4 address")?;
        let all = found.differences.iter().map(|it| &it.words);
        Ok(Inspection {
            apps: apps.collect(),
            ours: BTreeMap::from_iter(egress),
            networks: Vec::new(),
            published_ports: Faults(
                all.clone()
                    .filter(|it| it.contains("ports") || it.contains("hostNetwork"))
                    .cloned()
                    .collect(),
            ),
            pod: Some(InspectedPod { node, faults: Faults(all.cloned().collect()) }),
        })
    }

    async fn start_canary(&self, launch: &Launch, site: CanarySite) -> Result<Lent<Duplex>> {
        let name = &launch.plan.name;
        let value = match site {
            CanarySite::Host => bail!("no pod of ours shares a node's network"),
            CanarySite::Door => {
                self.api
                    .exec(Command { pod: &name.project(), container: DOOR, argv: &[PROBE] })
                    .await?
            }
            CanarySite::Uplink => {
                let mut draft = Draft::new(name, Some("canary"));
                draft.add(
                    "containers",
                    idler(&PodPlacement::of(launch)?.parts, Owner::PADDOCK, Resources::SMALL),
                );
                self.run_in(&Arc::new(self.start_disposable(draft).await?), &[PROBE]).await?
            }
        };
        // Its pod goes with the stream.
        Ok(Lent { value, give_back: async { Ok(()) }.boxed() })
    }
}

struct Found {
    pod: Value,
    differences: Vec<Difference>,
}

impl Found {
    /// Every difference also fails the seal's check, whether or not it is named here.
    fn app(&self, launch: &Launch, service: &PlannedService, container: &str) -> InspectedApp {
        let faults = |fields: &[&str]| self.faults(container, fields);
        let described =
            items_of(&self.pod["spec"]["containers"]).iter().find(|it| it["name"] == container);
        let env = described.map_or(&[][..], |it| items_of(&it["env"])).iter();
        InspectedApp {
            is_running: pod::is_running(&self.pod, container),
            has_finished: pod::state_of(&self.pod, container)["terminated"]["exitCode"] == 0,
            env: env
                .map(|it| (text_of(&it["name"]).to_owned(), text_of(&it["value"]).to_owned()))
                .collect(),
            shown: self.pod.clone(),
            planned_mounts: pod::planned_mounts(launch, service),
            user: faults(&["runAs", "Group"]),
            capabilities: faults(&["capabilities", "privileged"]),
            no_new_privileges: faults(&["allowPrivilegeEscalation"]),
            seccomp: faults(&["Profile", "seLinux"]),
            namespaces: faults(&["hostPID", "hostIPC", "hostNetwork", "shareProcessNamespace"]),
            limits: faults(&["resources", "sizeLimit"]),
            restart: faults(&["restartPolicy"]),
            read_only_root: faults(&["readOnlyRootFilesystem"]),
            mounts: faults(&["volume", "ServiceAccountToken"]),
            networks: faults(&["hostNetwork", "ports"]),
            runtime: InspectedRuntime {
                name: "the node's default".to_owned(),
                is_gvisor: false,
                faults: faults(&["runtimeClassName"]),
            },
        }
    }

    /// The differences of the pod and of this container that name one of these fields.
    fn faults(&self, container: &str, fields: &[&str]) -> Faults {
        let concerns =
            |it: &&Difference| it.container.as_ref().is_none_or(|name| name == container);
        let words = self.differences.iter().filter(concerns).map(|it| &it.words);
        Faults(
            words
                .filter(|words| fields.iter().any(|field| words.contains(field)))
                .cloned()
                .collect(),
        )
    }
}
