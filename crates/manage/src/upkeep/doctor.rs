//! What this host has and lacks.

use std::time::Duration;

use anyhow::{Result, anyhow};
use backend::SharedBackend;
use config::Variables;
use config::settings::MergedSettings;
use model::plan::Purpose;
use model::spec::{Image, Service, ServiceName, Spec};
use report::text::BinaryBytes;
use report::{Hint, error};
use serde::Serialize;
use wire::disk::{Disk, Excess};

use crate::backends;
use crate::launch::OneOffTemplate;

#[derive(Debug, Serialize)]
pub(crate) struct Finding {
    pub(crate) check: &'static str,
    pub(crate) status: Health,
    pub(crate) detail: String,
    pub(crate) remedy: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Health {
    Pass,
    /// Something other than the main job will not work.
    Warn,
    Fail,
}

pub(crate) async fn examine() -> Vec<Finding> {
    let (backend, (compose, client)) = tokio::join!(backends::connect(), backends::tool_versions());
    let mut findings = match backend {
        Ok(backend) => examine_backend(&backend).await,
        Err(error) => vec![Finding::new("engine", Health::Fail, Err(error))],
    };
    // A cluster needs it only to read a stack's files.
    let if_lacking = if backends::is_docker() { Health::Fail } else { Health::Warn };
    findings.push(Finding::new("compose", if_lacking, compose));
    findings.push(Finding::new("builds", Health::Warn, client));
    findings
}

async fn examine_backend(backend: &SharedBackend) -> Vec<Finding> {
    let protections = backend.require_protections(Purpose::OneOff).await;
    let protections =
        protections.map(|()| "seccomp, and limits on memory, swap, CPU and processes".to_owned());
    let mut findings = vec![
        Finding::new("engine", Health::Fail, backend.describe().await),
        Finding::new("protections", Health::Fail, protections),
    ];
    if let Some(disk) = backend.disk().await.transpose() {
        let mounts = backend.require_host_folders();
        let mounts = mounts.map(|()| "the engine shares this machine's disk".to_owned());
        findings.push(Finding::new("mounts", Health::Warn, mounts));
        findings.push(Finding::new("disk", Health::Fail, disk.and_then(room)));
    }
    let requirements = backend.requirements().await.into_iter();
    findings.extend(requirements.map(|(check, found)| Finding::new(check, Health::Fail, found)));
    if findings.iter().all(|finding| finding.status != Health::Fail) {
        findings.push(Finding::new("trial", Health::Fail, try_a_sandbox(backend).await));
    }
    findings
}

fn room(disk: Disk) -> Result<String> {
    if let Some(shortage) = backend::shortage(&disk) {
        return Err(anyhow!(shortage).hint(Excess::BytesUnderFloor.remedy()));
    }
    let (free, floor) = (BinaryBytes(disk.free.bytes), BinaryBytes(disk.floor().bytes));
    Ok(format!("{free} free; with less than {floor}, an app that keeps writing is ended"))
}

/// Only doing it shows that the engine allows it. No packet leaves.
async fn try_a_sandbox(backend: &SharedBackend) -> Result<String> {
    let mut spec = Spec::one_off(vec![Service::new(ServiceName::app(), Image::Demo)]);
    spec.egress.insert("doctor.example.com".parse()?);
    let template =
        OneOffTemplate::new(backend, MergedSettings::stored(&spec, Variables::default())).await?;
    template.start(Purpose::OneOff, Duration::from_secs(60)).await?.finish().await?;
    Ok("a hardened container started behind the proxy, on a sealed network".to_owned())
}

impl Finding {
    fn new(check: &'static str, if_lacking: Health, outcome: Result<String>) -> Self {
        match outcome {
            Ok(detail) => Self { check, status: Health::Pass, detail, remedy: None },
            Err(error) => {
                let remedy =
                    Some(error::remedies(&error).join("; ")).filter(|text| !text.is_empty());
                Self { check, status: if_lacking, detail: format!("{error:#}"), remedy }
            }
        }
    }
}
