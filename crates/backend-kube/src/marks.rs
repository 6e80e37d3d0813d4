//! The names, labels and annotations by which our objects are found. They are a stored format,
//! versioned by [`SCHEMA`].

use anyhow::{Context, Result, anyhow, ensure};
use backend::VolumeInfo;
use model::Owner;
use model::plan::VolumeKind;
use model::spec::InstanceName;
use report::Hint;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use sha2::{Digest, Sha256};

use crate::api::text_of;

pub(crate) const INSTANCE: &str = "paddock.instance";
const SCHEMA: &str = "paddock.schema";
const SCHEMA_VERSION: &str = "1";
/// On pods: [`MAIN`] or [`HELPER`].
pub(crate) const ROLE: &str = "paddock.role";
pub(crate) const MAIN: &str = "instance";
pub(crate) const HELPER: &str = "helper";

/// On the instance's pod: [`PodNotes`] as JSON.
pub(crate) const NOTES: &str = "paddock.notes";
/// On the claim, before a hash of a service's name: the image that was built for it.
pub(crate) const BUILT: &str = "paddock.built.";
/// On the claim: the registry that it was last started from, as the user wrote that.
pub(crate) const REGISTRY: &str = "paddock.registry";
/// On the claim or a one-off's pod, before a hash of its name: one volume, as JSON.
const VOLUME: &str = "paddock.volume.";

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct PodNotes {
    /// The placement's, which tells one launch from another.
    pub(crate) deadline: u64,
    /// The one that its containers began with. After a repair, it may be a later one.
    pub(crate) until: u64,
    pub(crate) one_off: bool,
    pub(crate) host_ports: Vec<u16>,
    pub(crate) services: Vec<NotedService>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct NotedService {
    pub(crate) name: String,
    pub(crate) container: String,
    /// As the user named it.
    pub(crate) image: String,
}

#[derive(Serialize, Deserialize)]
struct NotedVolume {
    name: String,
    kind: Option<VolumeKind>,
    owner: Option<Owner>,
    in_ledger: bool,
    one_off: bool,
    deadline: Option<u64>,
    created: u64,
}

impl PodNotes {
    pub(crate) fn of(pod: &Value) -> Result<Self> {
        serde_json::from_str(text_of(&pod["metadata"]["annotations"][NOTES]))
            .with_context(|| format!("the annotation {NOTES} of its pod is damaged"))
    }
}

/// Of its pod, and of its claim.
pub(crate) fn object_name(instance: &InstanceName) -> Result<String> {
    ensure!(!instance.as_str().ends_with('-'), "on Kubernetes, a name cannot end with a hyphen");
    Ok(instance.project())
}

pub(crate) fn labels(instance: &InstanceName) -> Value {
    json!({INSTANCE: instance, SCHEMA: SCHEMA_VERSION})
}

pub(crate) fn owner_of(object: &Value) -> Option<InstanceName> {
    object["metadata"]["labels"][INSTANCE].as_str()?.parse().ok()
}

/// An object may have the name of ours and be somebody else's.
pub(crate) fn require_ours(object: &Value, instance: &InstanceName) -> Result<()> {
    if owner_of(object).as_ref() != Some(instance) {
        return Err(anyhow!("the namespace has a {} that is not Paddock's", instance.project())
            .hint("choose another name for the instance"));
    }
    if object["metadata"]["labels"][SCHEMA] != SCHEMA_VERSION {
        return Err(anyhow!("{instance} was made by a newer manage").hint("upgrade this one"));
    }
    Ok(())
}

pub(crate) fn key(prefix: &str, name: &str) -> String {
    format!("{prefix}{:.16x}", Sha256::digest(name))
}

pub(crate) fn volume_key(name: &str) -> String {
    key(VOLUME, name)
}

pub(crate) fn volume_annotations(volumes: &[VolumeInfo], now: u64) -> Map<String, Value> {
    let annotation = |volume: &VolumeInfo| {
        let VolumeInfo { name, kind, owner, in_ledger, one_off, deadline, .. } = volume.clone();
        let noted = NotedVolume { name, kind, owner, in_ledger, one_off, deadline, created: now };
        (volume_key(&volume.name), json!(noted).to_string().into())
    };
    volumes.iter().map(annotation).collect()
}

pub(crate) fn annotations_under<'a>(
    object: &'a Value,
    prefix: &'a str,
) -> impl Iterator<Item = (&'a String, &'a Value)> {
    let all = object["metadata"]["annotations"].as_object().into_iter().flatten();
    all.filter(move |(key, _)| key.starts_with(prefix))
}

/// In the order of their names.
pub(crate) fn volumes_of(object: &Value) -> Result<Vec<VolumeInfo>> {
    let mut volumes = Vec::new();
    for (key, text) in annotations_under(object, VOLUME) {
        let noted = serde_json::from_str(text_of(text));
        let NotedVolume { name, kind, owner, in_ledger, one_off, deadline, created } =
            noted.with_context(|| format!("the annotation {key} is damaged"))?;
        let created = format!("{created:020}");
        volumes.push(VolumeInfo {
            name,
            kind,
            owner,
            in_ledger,
            one_off,
            deadline,
            created,
            ..VolumeInfo::default()
        });
    }
    volumes.sort_by(|one, other| one.name.cmp(&other.name));
    Ok(volumes)
}
