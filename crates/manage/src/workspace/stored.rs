//! An instance's workspace: filled at each start, and pulled on request.
//!
//! In between, the baseline lies in the state volume, which the app never mounts.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use serde::{Deserialize, Serialize};
use wire::layout::STATE_DIR;

use super::baseline::Baseline;
use super::ground::Ground;
use super::guard::Reserved;
use super::{Changes, Mirror, diff};
use crate::error::Hint;
use crate::instance::{Instance, Record, choose_service};
use crate::plan::Volume;
use crate::session::Session;
use crate::spec::ServiceName;
use crate::ui::{self, Progress};
use crate::versioned;

const VERSION: u64 = 1;

/// A service's workspace, reached whether or not the instance runs.
pub(crate) struct Pull<'a> {
    instance: &'a Instance,
    service: ServiceName,
    session: Session,
    mirror: Mirror,
    ground: Ground,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u64,
    folder: PathBuf,
    reserved: Reserved,
    ground: Ground,
    baseline: Baseline,
}

/// Gives each service that is not yet released what changed on the host since the last start or
/// pull, and keeps its work. `is_new` tells whether a volume was only just created.
pub(crate) async fn fill(
    instance: &Instance,
    record: &Record,
    sessions: &BTreeMap<ServiceName, Session>,
    is_new: impl Fn(&str) -> bool,
) -> Result<()> {
    let Some(folder) = &record.spec.workspace else { return Ok(()) };
    if !folder.exists() {
        ui::warn(format!("{} is gone, so the workspace stays as it was", folder.display()));
        return Ok(());
    }
    let (instance, folder) = (instance.refresh().await?, super::check(folder)?);
    for (service, session) in sessions {
        if session.status().await?.released {
            continue;
        }
        let _progress = Progress::start("Copying the workspace");
        let ground = Ground::of(&instance, record, service);
        let mut mirror = resume(&instance, service, &folder, &ground, &is_new).await?;
        mirror.state().reserved.add(&record.spec);
        for path in mirror.send(session).await? {
            let (name, path) = (&instance.name, ui::printable(&path));
            ui::warn(format!("{name} keeps its own {path}, which also changed on the host"));
        }
        mirror.state().notes.note();
        save(&instance, service, mirror, ground).await?;
    }
    Ok(())
}

impl<'a> Pull<'a> {
    pub(crate) async fn open(
        instance: &'a Instance,
        service: Option<&ServiceName>,
    ) -> Result<Self> {
        let name = &instance.name;
        let record = instance.record().await?;
        let services: Vec<_> = record.layouts.keys().map(ServiceName::as_str).collect();
        let service = choose_service(name, &services, service)?.parse()?;
        let Some(mut stored) = load(instance, &service).await? else {
            return Err(anyhow!("{name} has no workspace").hint(format!(
                "start it with --workspace DIR, or copy with `manage cp {name}:PATH DEST`"
            )));
        };
        let (session, left_out) = instance.data_session_with_gaps(Some(&service)).await?;
        let ground = Ground::of(instance, &record, &service).without(&left_out);
        ground.reconcile(&stored.ground, &mut stored.baseline);
        // The last start may have named no workspace, and still have mounted something in it.
        stored.reserved.add(&record.spec);
        stored.reserved.add_settings_of(&stored.folder);
        let mirror = Mirror::resume(&stored.folder, stored.baseline, false)
            .hint(format!("if it has moved, stop {name} and start it with the new --workspace"))?;
        mirror.state().reserved = stored.reserved;
        Ok(Self { instance, service, session, mirror, ground })
    }

    pub(crate) async fn apply(mut self) -> Result<Changes> {
        let changes = self.mirror.pull(&self.session).await.context("cannot pull the workspace")?;
        save(self.instance, &self.service, self.mirror, self.ground).await?;
        Ok(changes)
    }

    /// Changes nothing. Calls `show` with the diff of each file.
    pub(crate) async fn preview(mut self, show: impl FnMut(&str) -> Result<()>) -> Result<Changes> {
        let (plan, folder) =
            self.mirror.plan(&self.session).await.context("cannot read the workspace")?;
        diff::show_each(&plan, &folder, show)?;
        Ok(plan.forecast())
    }
}

async fn resume(
    instance: &Instance,
    service: &ServiceName,
    folder: &Path,
    ground: &Ground,
    is_new: impl Fn(&str) -> bool,
) -> Result<Mirror> {
    // Against the baseline of a volume that was lost, every file would count as deleted.
    let is_fresh = is_new(&Volume::home_of(&instance.name, service));
    let stored = if is_fresh { None } else { load(instance, service).await? };
    let Some(mut stored) = stored else {
        return Mirror::resume(folder, Baseline::default(), is_fresh);
    };
    // If the old folder is gone, this is the same one after a move.
    if stored.folder.canonicalize().is_ok_and(|old| old != folder) {
        let (name, old) = (&instance.name, stored.folder.display());
        return Err(anyhow!("{name} holds the workspace {old}, and two folders never mix")
            .hint(format!("start it with `--workspace {old}`, or use another name")));
    }
    let earlier = stored.ground.after_restart(|part| is_new(&instance.name.resource(part)));
    ground.reconcile(&earlier, &mut stored.baseline);
    let mirror = Mirror::resume(folder, stored.baseline, false)?;
    mirror.state().reserved = stored.reserved;
    Ok(mirror)
}

async fn load(instance: &Instance, service: &ServiceName) -> Result<Option<Stored>> {
    instance.read_state(&file(service)).await?.as_deref().map(parse).transpose()
}

async fn save(
    instance: &Instance,
    service: &ServiceName,
    mirror: Mirror,
    ground: Ground,
) -> Result<()> {
    let stored = {
        let state = &mut *mirror.state();
        let (folder, reserved) = (state.root.clone(), state.reserved.clone());
        let baseline = std::mem::take(&mut state.baseline);
        Stored { version: VERSION, folder, reserved, ground, baseline }
    };
    let written = instance.write_state(&file(service), &serde_json::to_vec(&stored)?).await;
    written.context("cannot store the workspace's baseline")
}

fn parse(text: &[u8]) -> Result<Stored> {
    versioned::parse("the workspace's baseline", VERSION, text)
}

fn file(service: &ServiceName) -> String {
    format!("{STATE_DIR}/workspace-{service}.json")
}

#[cfg(test)]
mod tests {
    use super::super::baseline::Content;
    use super::*;

    #[test]
    fn version_one_is_read_and_a_later_one_is_refused() {
        let text = r#"{"version": 1, "folder": "/p", "ground": {"/home/agent": "home_app", "/tmp": null},
            "reserved": {"settings": [], "secrets": [], "mounted": []}, "baseline": {
            "d": {"content": "folder", "host": [0, 0, 0], "sandbox": null},
            "f": {"content": {"file": {"sha256": "00", "executable": true}}, "host": null, "sandbox": [1, 2, 3]},
            "l": {"content": {"link": "f"}, "host": null, "sandbox": null}}}"#;
        let baseline = parse(text.as_bytes()).unwrap().baseline;
        assert_eq!(baseline.content("l"), Some(&Content::Link("f".into())));
        let error = parse(br#"{"version": 2}"#).err().unwrap();
        assert_eq!(
            error.to_string(),
            "the workspace's baseline has version 2, and this manage reads 1"
        );
    }
}
