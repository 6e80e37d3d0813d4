//! Finds the containers and volumes of instances, by their labels.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, Result, anyhow};
use backend::{Container, Parts, Role, Snapshot, VolumeInfo};
use bollard::models::{ContainerSummary, ContainerSummaryStateEnum, Volume, VolumeListResponse};
use bollard::query_parameters::{ListContainersOptions, ListVolumesOptions};
use model::plan::VolumeKind;
use model::spec::InstanceName;
use report::Hint;

use crate::engine::Engine;
use crate::labels;

type EngineLabels = HashMap<String, String>;

pub(crate) async fn all(engine: &Engine) -> Result<Vec<Snapshot>> {
    let (containers, volumes) = ask(engine, labels::filter(labels::INSTANCE), Parts::All).await?;
    Ok(by_instance(containers, volumes))
}

pub(crate) async fn one(engine: &Engine, name: &InstanceName, parts: Parts) -> Result<Snapshot> {
    let (containers, volumes) = ask(engine, labels::filter_for(name), parts).await?;
    let ours =
        containers.iter().filter(|it| container_owner(it).is_some()).flat_map(|it| &it.labels);
    let ours =
        ours.chain(volumes.iter().filter(|it| volume_owner(it).is_some()).map(|it| &it.labels));
    let mut schemas = ours.filter_map(|labels| labels.get(labels::SCHEMA));
    if let Some(schema) = schemas.find(|schema| *schema != labels::SCHEMA_VERSION) {
        return Err(
            anyhow!("{name} was made by a newer manage (schema {schema})").hint("upgrade manage")
        );
    }
    Ok(by_instance(containers, volumes).pop().unwrap_or_else(|| Snapshot::empty(name)))
}

/// The engine goes on creating a helper after the command that asked for it was killed. If the
/// helper's volumes are gone by then, it makes them anew, empty and with the helper's labels.
pub(crate) fn is_stray(volume: &Volume) -> bool {
    volume.labels.get(labels::ROLE).is_some_and(|role| role == labels::HELPER)
}

async fn ask(
    engine: &Engine,
    filters: Option<HashMap<String, Vec<String>>>,
    parts: Parts,
) -> Result<(Vec<ContainerSummary>, Vec<Volume>)> {
    let containers =
        ListContainersOptions { all: true, filters: filters.clone(), ..Default::default() };
    let volumes = async {
        match parts {
            Parts::All => engine.docker.list_volumes(Some(ListVolumesOptions { filters })).await,
            Parts::Containers => Ok(VolumeListResponse::default()),
        }
    };
    let (containers, volumes) =
        tokio::try_join!(engine.docker.list_containers(Some(containers)), volumes)
            .context("cannot list the engine's containers and volumes")?;
    Ok((containers, volumes.volumes.unwrap_or_default()))
}

fn by_instance(containers: Vec<ContainerSummary>, volumes: Vec<Volume>) -> Vec<Snapshot> {
    let mut all = BTreeMap::new();
    for summary in containers {
        let Some(name) = container_owner(&summary) else { continue };
        all.entry(name).or_insert_with_key(Snapshot::empty).containers.push(container(summary));
    }
    for volume in volumes {
        let Some(name) = volume_owner(&volume) else { continue };
        let instance = all.entry(name).or_insert_with_key(Snapshot::empty);
        if is_stray(&volume) {
            instance.strays.push(volume.name);
        } else {
            instance.volumes.push(volume_info(volume));
        }
    }
    all.into_values().collect()
}

/// Containers inherit their image's labels, so a label alone does not make one ours.
fn container_owner(summary: &ContainerSummary) -> Option<InstanceName> {
    let name: InstanceName = parsed(summary.labels.as_ref()?, labels::INSTANCE)?;
    let resource = summary.names.as_ref()?.first()?.trim_start_matches('/');
    resource.starts_with(&name.resource("")).then_some(name)
}

/// A one-off's volumes are anonymous, and the engine now and then fails to remove one.
fn volume_owner(volume: &Volume) -> Option<InstanceName> {
    let name: InstanceName = parsed(&volume.labels, labels::INSTANCE)?;
    (labels::is_one_off(&volume.labels) || volume.name.starts_with(&name.resource("")))
        .then_some(name)
}

fn container(summary: ContainerSummary) -> Container {
    use ContainerSummaryStateEnum::{PAUSED, RUNNING};
    // A list gives the exit code only in its text: `Exited (0) 2 minutes ago`.
    let status = summary.status.unwrap_or_default();
    let code = status.strip_prefix("Exited (").and_then(|rest| rest.split_once(')'));
    let ports = summary.ports.iter().flatten();
    let ports: BTreeMap<_, _> =
        ports.filter_map(|port| Some((port.private_port, port.public_port?))).collect();
    let labels = summary.labels.unwrap_or_default();
    Container {
        id: summary.id.unwrap_or_default(),
        role: match labels.get(labels::ROLE).map(String::as_str) {
            Some(labels::APP) => Some(Role::App),
            Some(labels::EGRESS_ROLE) => Some(Role::Egress),
            Some(labels::HELPER) => Some(Role::Helper),
            _ => None,
        },
        service: parsed(&labels, labels::SERVICE).unwrap_or_default(),
        image: parsed(&labels, labels::IMAGE).unwrap_or_default(),
        running: matches!(summary.state, Some(RUNNING | PAUSED)),
        exit_code: code.and_then(|(code, _)| code.parse().ok()),
        host_ports: ports.into_values().collect(),
        deadline: parsed(&labels, labels::DEADLINE),
        one_off: labels::is_one_off(&labels),
    }
}

fn volume_info(Volume { name, labels, created_at, options, .. }: Volume) -> VolumeInfo {
    VolumeInfo {
        name,
        kind: labels.get(labels::KIND).and_then(|kind| VolumeKind::named(kind)),
        owner: parsed(&labels, labels::OWNER),
        in_ledger: labels.contains_key(labels::IN_LEDGER),
        one_off: labels::is_one_off(&labels),
        deadline: parsed(&labels, labels::DEADLINE),
        created: created_at.unwrap_or_default(),
        room: None,
        is_prunable: options.is_empty(),
    }
}

fn parsed<T: std::str::FromStr>(labels: &EngineLabels, key: &str) -> Option<T> {
    labels.get(key)?.parse().ok()
}
