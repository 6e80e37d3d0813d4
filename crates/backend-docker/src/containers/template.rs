//! The files in `compose/`, from which every container's description starts.

use std::sync::LazyLock;

use serde_yaml::Value;

use super::service::{ContainerSpec, Mount};

static BASE: LazyLock<Value> =
    LazyLock::new(|| services(include_str!("../../../../compose/base.yaml")));
const MOUNTS: &str = include_str!("../../../../compose/mounts.yaml");
const HOST_FORWARD: &str = include_str!("../../../../compose/host-forward.yaml");

pub(super) fn base(service: &str) -> ContainerSpec {
    read(BASE[service].clone())
}

pub(super) fn host_forward() -> ContainerSpec {
    let mut sidecar = BASE["egress"].clone();
    for (key, value) in services(HOST_FORWARD)["host-forward"].as_mapping().into_iter().flatten() {
        sidecar[key] = value.clone();
    }
    read(sidecar)
}

pub(super) fn read_only_bind(source: String, target: &str) -> Mount {
    Mount {
        source: Some(source),
        target: target.to_owned(),
        ..read(services(MOUNTS)["app"]["volumes"][0].clone())
    }
}

fn services(text: &str) -> Value {
    let mut file: Value = serde_yaml::from_str(text).expect("the embedded file is YAML");
    // Each pass resolves one level of `<<`.
    for _ in 0..2 {
        file.apply_merge().expect("the embedded file merges only mappings");
    }
    file["services"].clone()
}

fn read<T: serde::de::DeserializeOwned>(value: Value) -> T {
    serde_yaml::from_value(value).expect("the embedded files use only keys that the model has")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_template_is_hardened_and_only_the_seal_has_a_capability() {
        let paddock = model::Owner::PADDOCK.to_string();
        let named = ["app", "egress", "helper", "seal"].map(|name| (name, base(name)));
        for (name, container) in named.into_iter().chain([("host-forward", host_forward())]) {
            let host = container.create_body().host_config.unwrap();
            assert_eq!(host.readonly_rootfs, Some(true), "{name}");
            assert_eq!(host.cap_drop.unwrap(), ["ALL"], "{name}");
            assert_eq!(host.security_opt.unwrap(), ["no-new-privileges:true"], "{name}");
            assert_eq!(host.cap_add.unwrap().is_empty(), name != "seal", "{name}");
            assert_eq!(container.user == paddock, !["app", "seal"].contains(&name), "{name}");
        }
        assert!(read_only_bind("/a".to_owned(), "/b").read_only);
    }
}
