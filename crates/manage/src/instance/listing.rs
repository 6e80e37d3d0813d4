//! Finds the containers and volumes of instances, by their labels.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, Result, anyhow};
use bollard::models::{ContainerSummary, ContainerSummaryStateEnum, VolumeListResponse};
use bollard::query_parameters::{ListContainersOptions, ListVolumesOptions};
use model::spec::InstanceName;
use report::Hint;

use crate::engine::{Engine, labels, with_label};
use super::{Instance, Member, volumes};

#[derive(Clone, Copy)]
pub(super) enum Parts {
    All,
    Containers,
}

impl Instance {
    pub(super) async fn one(engine: &Engine, name: &InstanceName, parts: Parts) -> Result<Self> {
        let mut all = Self::list(engine, &format!("{}={name}", labels::INSTANCE), parts).await?;
        let instance = all.pop().unwrap_or_else(|| Self::empty(engine, name));
        let schemas = instance.all_labels().filter_map(|labels| labels.get(labels::SCHEMA));
        if let Some(schema) = schemas.into_iter().find(|schema| *schema != labels::SCHEMA_VERSION) {
            return Err(anyhow!("{name} was made by a newer manage (schema {schema})")
                .hint("upgrade manage"));
        }
        Ok(instance)
    }

    pub(super) async fn list(engine: &Engine, label: &str, parts: Parts) -> Result<Vec<Self>> {
        let filters = with_label(label);
        let containers =
            ListContainersOptions { all: true, filters: filters.clone(), ..Default::default() };
        let volumes = async {
            match parts {
                Parts::All => {
                    engine.docker.list_volumes(Some(ListVolumesOptions { filters })).await
                }
                Parts::Containers => Ok(VolumeListResponse::default()),
            }
        };
        let (containers, volumes) =
            tokio::try_join!(engine.docker.list_containers(Some(containers)), volumes)
                .context("cannot list the engine's containers and volumes")?;

        // Containers inherit their image's labels, so a label alone does not make one ours.
        let owner = |labels: &HashMap<String, String>, resource: Option<&str>| {
            let name: InstanceName = labels.get(labels::INSTANCE)?.parse().ok()?;
            let is_named_so =
                |resource: &str| resource.trim_start_matches('/').starts_with(&name.resource(""));
            resource.is_none_or(is_named_so).then_some(name)
        };
        let mut all = BTreeMap::new();
        for container in containers {
            let resource = container.names.iter().flatten().next().cloned().unwrap_or_default();
            let member = Member::from(container);
            if let Some(name) = owner(&member.labels, Some(&resource)) {
                all.entry(name)
                    .or_insert_with_key(|name| Self::empty(engine, name))
                    .containers
                    .push(member);
            }
        }
        for volume in volumes.volumes.unwrap_or_default() {
            // A one-off's volumes are anonymous, and the engine now and then fails to remove one.
            let resource =
                Some(volume.name.as_str()).filter(|_| !labels::is_one_off(&volume.labels));
            if let Some(name) = owner(&volume.labels, resource) {
                let instance = all.entry(name).or_insert_with_key(|name| Self::empty(engine, name));
                if volumes::is_stray(&volume) {
                    instance.strays.push(volume.name);
                } else {
                    instance.volumes.push(volume);
                }
            }
        }
        Ok(all.into_values().collect())
    }
}

impl From<ContainerSummary> for Member {
    fn from(summary: ContainerSummary) -> Self {
        use ContainerSummaryStateEnum::{PAUSED, RUNNING};
        // A list gives the exit code only in its text: `Exited (0) 2 minutes ago`.
        let status = summary.status.unwrap_or_default();
        let code = status.strip_prefix("Exited (").and_then(|rest| rest.split_once(')'));
        let ports = summary.ports.iter().flatten();
        let ports: BTreeMap<_, _> =
            ports.filter_map(|port| Some((port.private_port, port.public_port?))).collect();
        Self {
            id: summary.id.unwrap_or_default(),
            labels: summary.labels.unwrap_or_default(),
            running: matches!(summary.state, Some(RUNNING | PAUSED)),
            exit_code: code.and_then(|(code, _)| code.parse().ok()),
            host_ports: ports.into_values().collect(),
        }
    }
}
