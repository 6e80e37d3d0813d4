//! What the engine can enforce, and its disk. It drops a limit that it cannot apply with a mere warning.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use async_trait::async_trait;
use backend::Platform;
use bollard::models::{SystemInfo, SystemVersion};
use host::random;
use model::Owner;
use model::plan::Purpose;
use model::spec::{Cpus, Image, InstanceName, Spec};
use report::{Hint, events};
use wire::disk::{Disk, Usage};

use crate::engine::{Engine, errors};
use crate::own_images::{ARCHITECTURE, OwnImage};
use crate::placement::Runtime;

/// Counting files takes as long as there are files.
const COUNTING_PATIENCE: Duration = Duration::from_secs(3);

#[async_trait]
impl Platform for Engine {
    async fn describe(&self) -> Result<String> {
        let info = self.info().await?;
        let version = info.server_version.as_deref().unwrap_or_default();
        let cgroups = info.cgroup_version.map(|version| version.to_string()).unwrap_or_default();
        let rootless = if self.is_rootless().await? { ", rootless" } else { "" };
        Ok(format!("Docker {version} at {}, cgroup v{cgroups}{rootless}", self.endpoint.host))
    }

    async fn require_protections(&self, purpose: Purpose) -> Result<()> {
        let compose = async {
            if purpose == Purpose::Instance { self.require_compose().await } else { Ok(()) }
        };
        let (compose, version, info) = tokio::join!(compose, self.docker.version(), self.info());
        compose?;
        refuse_podman(&version?)?;
        require(info?)
    }

    fn require_host_folders(&self) -> Result<()> {
        if self.endpoint.is_local() {
            return Ok(());
        }
        let host = &self.endpoint.host;
        Err(anyhow!("`mounts` needs this machine's disk, and the engine at {host} is remote")
            .hint("run manage on the engine's machine, or copy the files in with --workspace"))
    }

    async fn fit(&self, mut spec: Spec) -> Result<Spec> {
        if let Some((name, _)) = spec.forwards.iter().find(|(_, forward)| forward.host.is_none())
            && self.is_rootless().await?
        {
            return Err(anyhow!(
                "forwards.{name}: a rootless engine cannot reach the host's loopback"
            )
            .hint("let the service listen on an address of the LAN, and forward to that"));
        }
        let builds = spec.services.iter().any(|it| matches!(it.image, Image::Build(_)))
            || spec.agent.as_ref().is_some_and(|agent| agent.install.is_some());
        if let Some(Runtime { name, .. }) = self.runtime(spec.runtime.as_ref()).await?
            && builds
        {
            events::warn(format!(
                "the steps of a build run under the engine's default runtime, not under {name}"
            ));
        }
        // The engine refuses a CPU limit above its count, which would limit nothing more than that.
        let all = Cpus::whole(u32::try_from(self.info().await?.ncpu.unwrap_or(1))?);
        if spec.limits.cpus > all {
            spec.limits.cpus = all;
        }
        Ok(spec)
    }

    async fn now(&self) -> Result<u64> {
        self.clock().await
    }

    async fn disk(&self) -> Result<Option<Disk>> {
        if let Some(disk) = self.disk_at_hand().await {
            return Ok(Some(disk));
        }
        let nobody = format!("disk-{}", random::suffix()).parse()?;
        let usage = self.usage(&nobody, Owner::PADDOCK, &[]).await;
        Ok(Some(usage.map_err(errors::naming_a_full_disk)?.disk))
    }

    async fn disk_at_hand(&self) -> Option<Disk> {
        if !self.endpoint.is_local() {
            return None;
        }
        let root = Path::new(self.info().await.ok()?.docker_root_dir.as_deref()?);
        // The first may be a disk of its own, and the engine may keep other users from it.
        let folders = [root.join("volumes"), root.to_owned()];
        folders
            .iter()
            .find_map(|folder| Disk::holding(host::linux::open_to_look(folder).ok()?).ok())
    }
}

impl Engine {
    /// What `user` can find in these volumes, which are not changed.
    pub(crate) async fn usage(
        &self,
        instance: &InstanceName,
        user: Owner,
        volumes: &[String],
    ) -> Result<Usage> {
        let usage = OwnImage::Helper.helpers(self, instance).await?.usage(user, volumes);
        self.ask(&usage, COUNTING_PATIENCE).await.context("cannot measure the engine's disk")
    }
}

/// It takes the option that keeps the host off an app's network, and drops it without a word.
fn refuse_podman(version: &SystemVersion) -> Result<()> {
    if version.components.iter().flatten().any(|part| part.name.starts_with("Podman")) {
        return Err(anyhow!(
            "the engine is Podman, which would leave the host within an app's reach"
        )
        .hint("use Docker Engine; DOCKER_HOST or `docker context use` chooses it"));
    }
    Ok(())
}

fn require(info: &SystemInfo) -> Result<()> {
    let architecture = info.architecture.as_deref().unwrap_or_default();
    if info.os_type.as_deref() != Some("linux") || architecture != ARCHITECTURE {
        return Err(anyhow!("this manage runs containers on {} Linux only", ARCHITECTURE).hint(
            format!("the engine is {architecture}: build manage on a machine of that kind"),
        ));
    }
    let limits = [
        ("memory", info.memory_limit),
        ("swap", info.swap_limit),
        ("CPU", info.cpu_cfs_quota),
        ("process", info.pids_limit),
    ];
    if let Some((limit, _)) = limits.iter().find(|(_, supported)| *supported != Some(true)) {
        return Err(anyhow!("the engine cannot enforce a {limit} limit").hint(
            "boot its host with cgroup v2, and for rootless Docker delegate the cpu, memory and pids controllers",
        ));
    }
    let mut options = info.security_options.iter().flatten();
    if !options.any(|option| option.starts_with("name=seccomp") && !option.contains("unconfined")) {
        return Err(anyhow!("the engine does not filter system calls").hint(
            "use an engine with seccomp, and no `seccomp-profile: unconfined` in daemon.json",
        ));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn podman_is_refused_by_name() {
        let engine = |name: &str| {
            let version = serde_json::json!({"Components": [{"Name": name, "Version": "5.4.2"}]});
            refuse_podman(&serde_json::from_value(version).unwrap())
        };
        assert!(engine("Podman Engine").unwrap_err().to_string().contains("is Podman"));
        engine("Engine").unwrap();
    }

    #[test]
    fn each_missing_protection_is_refused_by_name() {
        let able = SystemInfo {
            os_type: Some("linux".into()),
            architecture: Some(ARCHITECTURE.into()),
            memory_limit: Some(true),
            swap_limit: Some(true),
            cpu_cfs_quota: Some(true),
            pids_limit: Some(true),
            security_options: Some(vec!["name=seccomp,profile=builtin".into()]),
            ..SystemInfo::default()
        };
        require(&able).unwrap();
        let unconfined = Some(vec!["name=seccomp,profile=unconfined".into()]);
        let unable = [
            ("memory", SystemInfo { memory_limit: Some(false), ..able.clone() }),
            ("swap", SystemInfo { swap_limit: Some(false), ..able.clone() }),
            ("CPU", SystemInfo { cpu_cfs_quota: None, ..able.clone() }),
            ("process", SystemInfo { pids_limit: Some(false), ..able.clone() }),
            ("system calls", SystemInfo { security_options: unconfined, ..able.clone() }),
            ("Linux only", SystemInfo { os_type: Some("windows".into()), ..able.clone() }),
        ];
        for (word, info) in unable {
            assert!(require(&info).unwrap_err().to_string().contains(word), "{word}");
        }
    }
}
