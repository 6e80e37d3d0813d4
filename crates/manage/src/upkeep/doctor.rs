//! What this host has and lacks.

use std::time::Duration;

use anyhow::{Result, anyhow};
use config::Variables;
use config::settings::Settings;
use host::process;
use model::spec::{Image, Service, ServiceName, Spec};
use report::text::BinaryBytes;
use report::{error, Hint};
use serde::Serialize;
use wire::disk::Excess;

use crate::compose::Compose;
use crate::engine::{Engine, disk};
use crate::launch::oneoff::Template;

#[derive(Debug, Serialize)]
pub(crate) struct Finding {
    pub(crate) check: &'static str,
    pub(crate) status: Status,
    pub(crate) detail: String,
    pub(crate) remedy: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Status {
    Pass,
    /// Something other than the main job will not work.
    Warn,
    Fail,
}

pub(crate) async fn examine() -> Vec<Finding> {
    let (engine, compose, client) = tokio::join!(Engine::connect(), compose(), client());
    let mut findings = match engine {
        Ok(engine) => examine_engine(&engine).await,
        Err(error) => vec![Finding::new("engine", Status::Fail, Err(error))],
    };
    findings.push(Finding::new("compose", Status::Fail, compose));
    findings.push(Finding::new("builds", Status::Warn, client));
    findings
}

async fn examine_engine(engine: &Engine) -> Vec<Finding> {
    let protections = engine.require_protections().await;
    let protections =
        protections.map(|()| "seccomp, and limits on memory, swap, CPU and processes".to_owned());
    let mounts = engine
        .require_local("`mounts`")
        .map(|()| "the engine shares this machine's disk".to_owned());
    let mut findings = vec![
        Finding::new("engine", Status::Fail, describe(engine).await),
        Finding::new("protections", Status::Fail, protections),
        Finding::new("mounts", Status::Warn, mounts),
        Finding::new("disk", Status::Fail, room(engine).await),
    ];
    if findings.iter().all(|finding| finding.status != Status::Fail) {
        findings.push(Finding::new("trial", Status::Fail, trial(engine).await));
    }
    findings
}

async fn describe(engine: &Engine) -> Result<String> {
    let info = engine.info().await?;
    let version = info.server_version.as_deref().unwrap_or_default();
    let cgroups = info.cgroup_version.map(|version| version.to_string()).unwrap_or_default();
    let rootless = if engine.is_rootless().await? { ", rootless" } else { "" };
    Ok(format!("Docker {version} at {}, cgroup v{cgroups}{rootless}", engine.endpoint.host))
}

async fn room(engine: &Engine) -> Result<String> {
    let disk = engine.disk().await?;
    if let Some(shortage) = disk::shortage(&disk) {
        return Err(anyhow!(shortage).hint(Excess::BytesUnderFloor.remedy()));
    }
    let (free, floor) = (BinaryBytes(disk.free.bytes), BinaryBytes(disk.floor().bytes));
    Ok(format!("{free} free; with less than {floor}, an app that keeps writing is ended"))
}

/// Only doing it shows that the engine allows it. No packet leaves.
async fn trial(engine: &Engine) -> Result<String> {
    let mut spec = Spec::one_off(vec![Service::new(ServiceName::app(), Image::Demo)]);
    spec.egress.insert("doctor.example.com".parse()?);
    let template = Template::new(engine, Settings::stored(&spec, Variables::default())).await?;
    template.start(Duration::from_secs(60)).await?.finish().await?;
    Ok("a hardened container started behind the proxy, on a sealed network".to_owned())
}

async fn compose() -> Result<String> {
    let mut command = Compose::find().await?.command();
    let version = process::output(command.arg("version")).await.hint("install Compose again")?;
    Ok(version.lines().next().unwrap_or_default().to_owned())
}

async fn client() -> Result<String> {
    let version = process::output(process::command("docker").arg("--version")).await;
    Ok(version.hint("`build` and the toolbox need the `docker` client on PATH")?.trim().to_owned())
}

impl Finding {
    fn new(check: &'static str, if_lacking: Status, outcome: Result<String>) -> Self {
        match outcome {
            Ok(detail) => Self { check, status: Status::Pass, detail, remedy: None },
            Err(error) => {
                let remedy =
                    Some(error::remedies(&error).join("; ")).filter(|text| !text.is_empty());
                Self { check, status: if_lacking, detail: format!("{error:#}"), remedy }
            }
        }
    }
}
