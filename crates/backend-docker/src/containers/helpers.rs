//! The short-lived containers that do a job for an instance. Each has no network, no capability and a
//! read-only root unless it says otherwise here, and only `tools` runs any code of an app's image.
//!
//! They carry the instance's labels, so whatever removes its containers removes them.

use std::collections::BTreeSet;

use backend::{MERGE_DIR, MergeRequest, NewFiles, ToolsRequest, volume_path};
use host::random;
use model::Owner;
use model::spec::{InstanceName, MountPath};
use wire::layout::{EGRESS_PROXY, PROBE};

use super::service::{ContainerSpec, Mount};
use super::template;
use crate::labels;
use crate::placement::DEFAULT_BRIDGE;

/// The job of the container that keeps `docker volume prune` from volumes of the first release. Later
/// ones have an option that does so.
pub(crate) const KEEPER: &str = "keeper";
/// Room for the listings of a million files.
const MERGE_MEMORY: i64 = 2 << 30;
/// Room for git to pack a large repository.
const TOOLS_MEMORY: i64 = 2 << 30;
const BUILD_PROXY_MEMORY: i64 = 512 << 20;
const FIRST_FREE_PORT: &str = "net.ipv4.ip_unprivileged_port_start";

/// Describes the helpers of one instance, on one image.
#[derive(Clone)]
pub(crate) struct Helpers {
    pub(crate) instance: InstanceName,
    pub(crate) image: String,
}

/// The parts of a build's proxy.
#[derive(Clone, Copy)]
pub(crate) enum BuildPart {
    /// The classic builder's steps join its network.
    Door,
    Proxy,
    /// Lists the addresses of the engine's host.
    Host,
}

impl Helpers {
    pub(crate) fn seal(&self, bridges: &[&str]) -> ContainerSpec {
        self.named(template::base("seal"), "seal", &[&["seal"], bridges].concat())
    }

    /// Its start lets `app` listen on any port: the runtime applies the setting to their one network.
    pub(crate) fn low_ports(&self, app: &str) -> ContainerSpec {
        let mut helper = self.plain("ports", &["hold"]);
        helper.sysctls.insert(FIRST_FREE_PORT.into(), "0".into());
        ContainerSpec { network_mode: Some(format!("container:{app}")), ..helper }
    }

    /// It is never started. The engine's archive requests find each volume at its [`volume_path`].
    pub(crate) fn volume_access(&self, volumes: &[String]) -> ContainerSpec {
        // The engine refuses uploads to a read-only root, even those that only touch volumes.
        ContainerSpec {
            read_only: false,
            volumes: mounts(volumes),
            ..self.plain("volumes", &["hold"])
        }
    }

    /// It is never started.
    pub(crate) fn keeper(&self, volumes: &[String]) -> ContainerSpec {
        ContainerSpec { volumes: mounts(volumes), ..self.plain(KEEPER, &["hold"]) }
    }

    /// It is never started, and lets the engine's archive requests read the image. With a tmpfs
    /// planned at each of its `VOLUME`s, the engine makes no volume there.
    pub(crate) fn image_access<'a>(
        &self,
        job: &str,
        volumes: impl IntoIterator<Item = &'a MountPath>,
    ) -> ContainerSpec {
        let tmpfs = volumes.into_iter().map(|path| format!("{path}:rw")).collect();
        ContainerSpec { tmpfs, ..self.plain(job, &["hold"]) }
    }

    /// The same, to upload a layer into and commit.
    pub(crate) fn layer_draft(&self, volumes: &BTreeSet<MountPath>) -> ContainerSpec {
        ContainerSpec { read_only: false, ..self.image_access("prepare", volumes) }
    }

    /// Prints a survey of the image, once our programs have been uploaded into it.
    pub(crate) fn survey(
        &self,
        user: Owner,
        for_root: bool,
        volumes: &BTreeSet<MountPath>,
    ) -> ContainerSpec {
        let mut survey = self.layer_draft(volumes).unlogged();
        survey.command = vec!["survey".to_owned()];
        survey.command.extend(for_root.then(|| wire::survey::FOR_ROOT.to_owned()));
        ContainerSpec { user: user.to_string(), working_dir: Some("/".to_owned()), ..survey }
    }

    /// Prints what `user` finds in the volumes. With none, it looks at an empty one.
    pub(crate) fn usage(&self, user: Owner, volumes: &[String]) -> ContainerSpec {
        let mut mounts = mounts(volumes);
        mounts.iter_mut().for_each(|mount| mount.read_only = true);
        mounts.extend(
            volumes.is_empty().then(|| Mount::anonymous(&volume_path("empty")).without_copy()),
        );
        let mut usage = self.plain("usage", &["usage"]);
        usage.command.extend(mounts.iter().map(|mount| mount.target.clone()));
        ContainerSpec { user: user.to_string(), volumes: mounts, ..usage }
    }

    /// A supervisor on the volumes of a service that does not run.
    pub(crate) fn files(
        &self,
        user: Owner,
        volumes: &[&(MountPath, String)],
        until: u64,
    ) -> ContainerSpec {
        let mounts =
            volumes.iter().map(|(path, name)| Mount::volume(name, path.as_str()).without_copy());
        let files = self.plain("files", &["init", "--until", &until.to_string()]).for_one_session();
        ContainerSpec { user: user.to_string(), volumes: mounts.collect(), ..files }
    }

    /// The same on the app's image, whose `VOLUME`s are `declared`.
    pub(crate) fn tools(
        &self,
        request: &ToolsRequest<'_>,
        volumes: &[&(MountPath, String)],
        declared: &[MountPath],
        until: u64,
    ) -> ContainerSpec {
        let mut tools = self.files(request.user, volumes, until).with_memory(TOOLS_MEMORY);
        for (mount, (path, volume)) in tools.volumes.iter_mut().zip(volumes) {
            mount.read_only = request.is_read_only(&self.instance, path, volume);
        }
        let unused = declared.iter().filter(|it| volumes.iter().all(|(path, _)| path != *it));
        tools.tmpfs = unused.map(|path| format!("{path}:rw")).collect();
        ContainerSpec { working_dir: Some("/".to_owned()), ..tools }
    }

    /// `declared` are the `VOLUME`s of the image.
    pub(crate) fn merge(
        &self,
        request: &MergeRequest<'_>,
        declared: &[MountPath],
    ) -> ContainerSpec {
        let mut merge = self.plain("renew", &["renew"]).with_memory(MERGE_MEMORY).unlogged();
        merge.user = request.volume.owner.to_string();
        merge.working_dir = Some("/".to_owned());
        merge.read_only = matches!(request.files, NewFiles::Image(_));
        merge.volumes = vec![Mount::volume(&request.volume.name, MERGE_DIR).without_copy()];
        // A VOLUME shows the image's files only as a copy, which the engine makes.
        for path in declared {
            if path.is_within(request.path) || request.path.is_within(path) {
                merge.volumes.push(Mount::anonymous(path.as_str()));
            } else {
                merge.tmpfs.push(format!("{path}:rw"));
            }
        }
        merge
    }

    /// On the uplink with this name, or else on the host's network.
    pub(crate) fn canary(&self, uplink: Option<&str>) -> ContainerSpec {
        let mut canary =
            ContainerSpec { entrypoint: vec![PROBE.to_owned()], ..self.plain("canary", &[]) };
        let Some(uplink) = uplink else { return on_the_hosts_network(canary) };
        canary.sysctls.insert(FIRST_FREE_PORT.into(), "0".into());
        ContainerSpec { network_mode: Some(uplink.to_owned()), ..canary }
    }

    pub(crate) fn build_part(&self, part: BuildPart) -> ContainerSpec {
        let runs = |mode: &str| ContainerSpec {
            entrypoint: vec![EGRESS_PROXY.to_owned()],
            ..self.plain(mode, &[mode]).with_memory(BUILD_PROXY_MEMORY).unlogged()
        };
        match part {
            BuildPart::Door => runs("build-door"),
            // It listens only on its loopback, so it needs no network of its own.
            BuildPart::Proxy => ContainerSpec {
                network_mode: Some(DEFAULT_BRIDGE.to_owned()),
                ..runs("build-proxy")
            },
            BuildPart::Host => on_the_hosts_network(runs("build-host")),
        }
    }

    fn plain(&self, job: &str, arguments: &[&str]) -> ContainerSpec {
        self.named(template::base("helper"), job, arguments)
    }

    fn named(&self, base: ContainerSpec, job: &str, arguments: &[&str]) -> ContainerSpec {
        ContainerSpec {
            // No service's name starts with `_`.
            container_name: self.instance.resource(format!("_{job}-{}", random::suffix())),
            image: self.image.clone(),
            labels: labels::of(
                &self.instance,
                &[(labels::ROLE, labels::HELPER), (labels::SERVICE, job)],
            ),
            command: arguments.iter().map(ToString::to_string).collect(),
            ..base
        }
    }
}

fn mounts(volumes: &[String]) -> Vec<Mount> {
    volumes
        .iter()
        .map(|volume| Mount::volume(volume, &volume_path(volume)).without_copy())
        .collect()
}

/// An engine that remaps users shares the host's network on no other terms.
fn on_the_hosts_network(container: ContainerSpec) -> ContainerSpec {
    let host = || Some("host".to_owned());
    ContainerSpec { network_mode: host(), userns_mode: host(), ..container }
}

#[cfg(test)]
mod tests {
    use model::plan::VolumeKind;

    use super::*;

    #[test]
    fn git_cannot_write_to_a_stacks_volume() {
        let instance: InstanceName = "box".parse().unwrap();
        let home = (MountPath::data_dir(), VolumeKind::Home.one_of(&instance, "app"));
        let shared = ("/shared".parse().unwrap(), VolumeKind::Named.one_of(&instance, "shared"));
        let request = ToolsRequest {
            image: "app",
            user: Owner::PADDOCK,
            volumes: &[],
            read_only: false,
            runtime: None,
        };
        let helpers = Helpers { instance, image: request.image.to_owned() };
        let tools = helpers.tools(&request, &[&home, &shared], &[], 0);
        assert_eq!(Vec::from_iter(tools.volumes.iter().map(|it| it.read_only)), [false, true]);
    }
}
