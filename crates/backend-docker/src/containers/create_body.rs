//! A Compose service as a request to the engine, for containers that cannot wait for Compose.

use std::collections::HashMap;

use bollard::models::{
    ContainerCreateBody, EndpointIpamConfig, EndpointSettings, HealthConfig, HostConfig,
    HostConfigLogConfig, Mount as EngineMount, MountBindOptions, MountType, MountVolumeOptions,
    NetworkingConfig, PortBinding, ResourcesUlimits, RestartPolicy,
};

use super::service::{ContainerSpec, Mount, MountKind};
use crate::labels;

impl ContainerSpec {
    pub(crate) fn create_body(&self) -> ContainerCreateBody {
        let first_network = self.endpoints().next();
        // Taken apart in full, so that a new field cannot be forgotten here.
        let Self {
            container_name: _,
            networks: _,
            hostname,
            image,
            labels,
            entrypoint,
            command,
            working_dir,
            user,
            environment,
            runtime,
            read_only,
            cap_drop,
            cap_add,
            security_opt,
            ipc,
            userns_mode,
            init,
            restart,
            stop_signal,
            healthcheck,
            logging,
            sysctls,
            mem_limit,
            memswap_limit,
            cpus,
            pids_limit,
            shm_size,
            ulimits,
            volumes,
            tmpfs,
            network_mode,
            ports,
            dns,
            dns_search,
            network_disabled,
        } = self.clone();
        let ports: HashMap<_, _> = ports.iter().filter_map(|port| binding(port)).collect();
        let tmpfs = tmpfs.iter().filter_map(|entry| entry.split_once(':'));
        let host_config = HostConfig {
            runtime,
            readonly_rootfs: Some(read_only),
            cap_drop: Some(cap_drop),
            cap_add: Some(cap_add),
            security_opt: Some(security_opt),
            ipc_mode: Some(ipc),
            userns_mode,
            init: Some(init),
            restart_policy: Some(RestartPolicy {
                name: restart.parse().ok(),
                ..Default::default()
            }),
            log_config: Some(HostConfigLogConfig {
                typ: Some(logging.driver),
                config: Some(logging.options.into_iter().collect()),
            }),
            sysctls: Some(sysctls.into_iter().collect()),
            memory: Some(mem_limit),
            memory_swap: Some(memswap_limit),
            nano_cpus: Some((cpus * 1e9).round() as i64),
            pids_limit: Some(pids_limit),
            shm_size,
            ulimits: Some(ulimits.into_iter().map(ulimit).collect()),
            mounts: Some(volumes.into_iter().map(|mount| self.engine_mount(mount)).collect()),
            tmpfs: Some(tmpfs.map(|(path, options)| (path.into(), options.into())).collect()),
            network_mode: network_mode.or(first_network.as_ref().map(|(name, _)| name.clone())),
            port_bindings: Some(ports.clone()),
            dns: Some(dns),
            dns_search: Some(dns_search),
            ..HostConfig::default()
        };
        ContainerCreateBody {
            hostname,
            image: Some(image),
            labels: Some(labels.into_iter().collect()),
            entrypoint: Some(entrypoint),
            cmd: Some(command),
            working_dir,
            user: Some(user),
            env: Some(environment),
            network_disabled: Some(network_disabled),
            stop_signal: Some(stop_signal),
            healthcheck: healthcheck.disable.then(|| HealthConfig {
                test: Some(vec!["NONE".to_owned()]),
                ..HealthConfig::default()
            }),
            exposed_ports: Some(ports.into_keys().collect()),
            host_config: Some(host_config),
            networking_config: first_network.map(|endpoint| NetworkingConfig {
                endpoints_config: Some(HashMap::from([endpoint])),
            }),
            ..ContainerCreateBody::default()
        }
    }

    pub(crate) fn endpoints(&self) -> impl Iterator<Item = (String, EndpointSettings)> {
        self.networks.iter().map(|(name, attachment)| {
            let ipv4_address = Some(attachment.ipv4_address.to_string());
            let settings = EndpointSettings {
                ipam_config: Some(EndpointIpamConfig { ipv4_address, ..Default::default() }),
                aliases: Some(attachment.aliases.clone()),
                ..EndpointSettings::default()
            };
            (name.clone(), settings)
        })
    }

    fn engine_mount(&self, mount: Mount) -> EngineMount {
        let is_volume = mount.kind == MountKind::Volume;
        // They go on a volume that the engine makes itself: an anonymous one, or a stray.
        let is_helper = self.labels.get(labels::ROLE).is_some_and(|role| role == labels::HELPER);
        let labels = (mount.source.is_none() || is_helper)
            .then(|| self.labels.clone().into_iter().collect());
        let no_copy = mount.volume.map(|volume| volume.nocopy);
        EngineMount {
            typ: Some(if is_volume { MountType::VOLUME } else { MountType::BIND }),
            source: mount.source,
            target: Some(mount.target),
            read_only: Some(mount.read_only),
            volume_options: is_volume.then(|| MountVolumeOptions {
                no_copy,
                labels,
                ..Default::default()
            }),
            bind_options: mount.bind.map(|bind| MountBindOptions {
                propagation: bind.propagation.parse().ok(),
                ..MountBindOptions::default()
            }),
            ..EngineMount::default()
        }
    }
}

fn binding(port: &str) -> Option<(String, Option<Vec<PortBinding>>)> {
    let (host, port) = port.rsplit_once(':')?;
    let (address, host_port) = host.split_once(':')?;
    let binding = PortBinding { host_ip: Some(address.into()), host_port: Some(host_port.into()) };
    Some((format!("{port}/tcp"), Some(vec![binding])))
}

fn ulimit((name, limit): (String, i64)) -> ResourcesUlimits {
    ResourcesUlimits { name: Some(name), soft: Some(limit), hard: Some(limit) }
}
