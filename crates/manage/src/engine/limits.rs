//! Whether the engine can apply the protections. It drops those that it cannot with a mere warning.

use anyhow::{Result, anyhow};
use bollard::models::{SystemInfo, SystemVersion};
use model::spec::Limits;
use report::Hint;

use crate::runtime;
use super::Engine;

impl Engine {
    pub(crate) async fn require_protections(&self) -> Result<()> {
        let (version, info) = tokio::join!(self.docker.version(), self.info());
        refuse_podman(&version?)?;
        require(info?)
    }

    /// The engine refuses a CPU limit above its count, which would limit nothing more than that.
    pub(crate) async fn fit(&self, limits: Limits) -> Result<Limits> {
        let count = u32::try_from(self.info().await?.ncpu.unwrap_or(1))?;
        let all = model::spec::Cpus::whole(count);
        Ok(Limits { cpus: if limits.cpus > all { all } else { limits.cpus }, ..limits })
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
    if info.os_type.as_deref() != Some("linux") || architecture != runtime::ARCHITECTURE {
        return Err(anyhow!("this manage runs containers on {} Linux only", runtime::ARCHITECTURE)
            .hint(format!(
                "the engine is {architecture}: build manage on a machine of that kind"
            )));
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
            architecture: Some(runtime::ARCHITECTURE.into()),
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
