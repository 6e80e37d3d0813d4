//! An instance's workspace: filled at each start, and pulled on request.
//!
//! In between, the baseline lies in the state volume, which the app never mounts.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use serde::{Deserialize, Serialize};
use wire::layout::STATE_DIR;

use super::baseline::Baseline;
use super::choice::Choice;
use super::diff::{self, Detail};
use super::ground::Ground;
use super::guard::Reserved;
use super::store::Store;
use super::{Changes, Mirror, restore, times};
use crate::error::Hint;
use crate::instance::{Instance, Record, choose_service};
use crate::plan::Volume;
use crate::secret_files::Keys;
use crate::session::Session;
use crate::spec::ServiceName;
use crate::ui::{self, Progress};
use crate::versioned;

/// Version 1 lacks the fields of [`Terms`] that have a default, and differs in nothing else.
const VERSION: u64 = 2;

/// A service's workspace, reached whether or not the instance runs.
pub(crate) struct Pull<'a> {
    instance: &'a Instance,
    service: ServiceName,
    session: Session,
    mirror: Mirror,
    choice: Choice,
    terms: Terms,
}

/// What a baseline was made under.
#[derive(Serialize, Deserialize)]
struct Terms {
    ground: Ground,
    /// What the guard went by when the host's files were last sent.
    #[serde(default)]
    screening: Option<Vec<String>>,
    /// The time of the last record in the undo store that has been taken into account.
    #[serde(default)]
    undone_until: i64,
    /// Whether some file has gone in without its logins.
    #[serde(default)]
    has_masked: bool,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u64,
    folder: PathBuf,
    reserved: Reserved,
    #[serde(flatten)]
    terms: Terms,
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
        let (mut mirror, mut terms) = resume(&instance, service, &folder, ground, &is_new).await?;
        brief(&mirror, &instance, record, &mut terms)?;
        {
            let host = &mut *mirror.host();
            let screening = Some([host.keys.outline(), host.include.clone()].concat());
            if std::mem::replace(&mut terms.screening, screening.clone()) != screening {
                host.doubt();
            }
        }
        for path in mirror.send(session).await? {
            let (name, path) = (&instance.name, ui::printable(&path));
            ui::warn(format!("{name} keeps its own {path}, which also changed on the host"));
        }
        terms.has_masked |= mirror.host().notes.has_masked();
        mirror.host().notes.note();
        save(&instance, service, mirror, terms).await?;
    }
    Ok(())
}

impl<'a> Pull<'a> {
    pub(crate) async fn open(
        instance: &'a Instance,
        service: Option<&ServiceName>,
        paths: &[PathBuf],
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
        if stored.terms.has_masked {
            Keys::require_values(&record.spec)?;
        }
        let (session, left_out) = instance.data_session_with_gaps(Some(&service)).await?;
        let ground = Ground::of(instance, &record, &service).without(&left_out);
        ground.reconcile(&stored.terms.ground, &mut stored.baseline);
        stored.reserved.add_settings_of(&stored.folder);
        let mirror = Mirror::resume(&stored.folder, Store::of_user()?, stored.baseline, false)
            .hint(format!("if it has moved, stop {name} and start it with the new --workspace"))?;
        mirror.host().reserved = stored.reserved;
        let mut terms = Terms { ground, ..stored.terms };
        // The last start may have named no workspace, and still have mounted something in it.
        brief(&mirror, instance, &record, &mut terms)?;
        let choice = Choice::new(&mirror.host().root, paths)?;
        Ok(Self { instance, service, session, mirror, choice, terms })
    }

    pub(crate) async fn apply(mut self) -> Result<Changes> {
        let pulled = self.mirror.pull(&self.session, self.choice).await;
        let changes = pulled.context("cannot pull the workspace")?;
        save(self.instance, &self.service, self.mirror, self.terms).await?;
        Ok(changes)
    }

    /// Changes nothing. Calls `show` with what there is to say of each file.
    pub(crate) async fn preview(
        mut self,
        detail: Detail,
        show: impl FnMut(&str) -> Result<()>,
    ) -> Result<Changes> {
        let (plan, folder) = self
            .mirror
            .plan(&self.session, self.choice)
            .await
            .context("cannot read the workspace")?;
        diff::show_each(&plan, &folder, detail, show)?;
        Ok(plan.forecast())
    }
}

/// Tells a mirror the instance's settings, and which of its pulls have been undone.
fn brief(mirror: &Mirror, instance: &Instance, record: &Record, terms: &mut Terms) -> Result<()> {
    let host = &mut *mirror.host();
    host.serve(instance.name.as_str());
    host.obey(&record.spec)?;
    host.keys = Keys::of_stored(&record.spec, &record.placeholders);
    terms.undone_until = restore::rewind(host, terms.undone_until)?;
    Ok(())
}

async fn resume(
    instance: &Instance,
    service: &ServiceName,
    folder: &Path,
    ground: Ground,
    is_new: impl Fn(&str) -> bool,
) -> Result<(Mirror, Terms)> {
    let store = Store::of_user()?;
    // Against the baseline of a volume that was lost, every file would count as deleted.
    let is_fresh = is_new(&Volume::home_of(&instance.name, service));
    let stored = if is_fresh { None } else { load(instance, service).await? };
    let Some(mut stored) = stored else {
        let terms =
            Terms { ground, screening: None, undone_until: times::now(), has_masked: false };
        return Ok((Mirror::resume(folder, store, Baseline::default(), is_fresh)?, terms));
    };
    // If the old folder is gone, this is the same one after a move.
    if stored.folder.canonicalize().is_ok_and(|old| old != folder) {
        let (name, old) = (&instance.name, stored.folder.display());
        return Err(anyhow!("{name} holds the workspace {old}, and two folders never mix")
            .hint(format!("start it with `--workspace {old}`, or use another name")));
    }
    let earlier = stored.terms.ground.after_restart(|part| is_new(&instance.name.resource(part)));
    ground.reconcile(&earlier, &mut stored.baseline);
    let mirror = Mirror::resume(folder, store, stored.baseline, false)?;
    mirror.host().reserved = stored.reserved;
    Ok((mirror, Terms { ground, ..stored.terms }))
}

async fn load(instance: &Instance, service: &ServiceName) -> Result<Option<Stored>> {
    instance.read_state(&file(service)).await?.as_deref().map(parse).transpose()
}

async fn save(
    instance: &Instance,
    service: &ServiceName,
    mirror: Mirror,
    terms: Terms,
) -> Result<()> {
    let stored = {
        let host = &mut *mirror.host();
        let (folder, reserved) = (host.root.clone(), host.reserved.clone());
        let baseline = std::mem::take(&mut host.baseline);
        Stored { version: VERSION, folder, reserved, terms, baseline }
    };
    let written = instance.write_state(&file(service), &serde_json::to_vec(&stored)?).await;
    written.context("cannot store the workspace's baseline")
}

fn parse(text: &[u8]) -> Result<Stored> {
    let parse = |version| versioned::parse("the workspace's baseline", version, text);
    parse(VERSION).or_else(|error| parse(1).map_err(|_| error))
}

fn file(service: &ServiceName) -> String {
    format!("{STATE_DIR}/workspace-{service}.json")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_one_is_read_whole_and_a_later_one_is_refused() {
        let text = include_bytes!("../../tests/formats/workspace-v1.json");
        let mut written = serde_json::to_value(parse(text).unwrap()).unwrap();
        let fields = written.as_object_mut().unwrap();
        fields.retain(|name, _| {
            !["screening", "undone_until", "has_masked"].contains(&name.as_str())
        });
        assert_eq!(written, serde_json::from_slice::<serde_json::Value>(text).unwrap());
        let error = parse(br#"{"version": 3}"#).err().unwrap();
        assert_eq!(
            error.to_string(),
            "the workspace's baseline has version 3, and this manage reads 2"
        );
    }
}
