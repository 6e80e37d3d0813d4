//! An instance's workspace: filled at each start, and pulled on request.
//!
//! In between, the baseline lies in the state volume, which the app never mounts.

mod mount_table;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use config::logins::SecretValues;
use model::plan::PlannedVolume;
use model::record::Record;
use model::spec::{InstanceName, MountPath, ServiceName};
use model::versioned;
use report::{Hint, Step, events, text};
use serde::{Deserialize, Serialize};
use session::Session;
use wire::layout::STATE_DIR;

use self::mount_table::MountTable;
use crate::guard::ProtectedPaths;
use crate::receive::diff::{self, Detail};
use crate::store::UndoStore;
use crate::tree::baseline::Baseline;
use crate::tree::selection::Selection;
use crate::tree::times;
use crate::{Changes, Mirror, undo};

/// Version 1 lacks the fields of [`BaselineContext`] that have a default, and differs in nothing else.
const VERSION: u64 = 2;

/// The workspace of one service of an instance.
pub struct InstanceWorkspace<'a> {
    pub instance: &'a InstanceName,
    pub record: &'a Record,
    pub service: &'a ServiceName,
    /// The names of the instance's volumes that exist.
    pub volumes: Vec<&'a str>,
    pub is_running: bool,
}

/// A pull that has not been made yet.
pub struct Pull {
    session: Session,
    mirror: Mirror,
    selection: Selection,
    context: BaselineContext,
}

/// The conditions under which a baseline was made. Where they change, parts of it no longer hold.
#[derive(Serialize, Deserialize)]
struct BaselineContext {
    #[serde(rename = "ground")]
    mount_table: MountTable,
    /// The secrets' placeholders or names, and `include`, when the host's files were last sent.
    #[serde(default)]
    screening: Option<Vec<String>>,
    /// The time of the last record in the undo store that has been taken into account.
    #[serde(default)]
    undone_until: i64,
    /// Whether some file has gone in without its logins.
    #[serde(default)]
    has_masked: bool,
}

/// What is stored of a workspace between two commands.
#[derive(Serialize, Deserialize)]
pub struct SavedWorkspace {
    version: u64,
    folder: PathBuf,
    reserved: ProtectedPaths,
    #[serde(flatten)]
    context: BaselineContext,
    baseline: Baseline,
}

impl InstanceWorkspace<'_> {
    /// Where its [`SavedWorkspace`] lies.
    pub fn state_file(&self) -> String {
        format!("{STATE_DIR}/workspace-{}.json", self.service)
    }

    /// Gives the service what changed in `folder` since the last start or pull, and keeps its work.
    /// `is_new` tells whether a volume was only just created.
    pub async fn fill(
        &self,
        session: &Session,
        folder: &Path,
        saved: Option<&[u8]>,
        is_new: impl Fn(&str) -> bool,
    ) -> Result<SavedWorkspace> {
        let _step = Step::begin("Copying the workspace");
        let (mut mirror, mut context) = self.resume(folder, saved, is_new)?;
        self.configure(&mirror, &mut context)?;
        {
            let host = &mut *mirror.host();
            let screening = Some([host.keys.outline(), host.include.clone()].concat());
            if std::mem::replace(&mut context.screening, screening.clone()) != screening {
                host.recheck_sent_files();
            }
        }
        for path in mirror.send(session).await? {
            let (name, path) = (self.instance, text::printable(&path));
            events::warn(format!("{name} keeps its own {path}, which also changed on the host"));
        }
        context.has_masked |= mirror.host().notes.has_masked();
        mirror.host().notes.note();
        Ok(SavedWorkspace::of(&mirror, context))
    }

    /// `open` gives a session for the service's files, and the paths of the volumes that it lacks.
    pub async fn pull(
        &self,
        saved: Option<&[u8]>,
        paths: &[PathBuf],
        open: impl Future<Output = Result<(Session, Vec<MountPath>)>>,
    ) -> Result<Pull> {
        let name = self.instance;
        let Some(mut saved) = saved.map(SavedWorkspace::parse).transpose()? else {
            return Err(anyhow!("{name} has no workspace").hint(format!(
                "start it with --workspace DIR, or copy with `manage cp {name}:PATH DEST`"
            )));
        };
        if saved.context.has_masked {
            SecretValues::require_values(&self.record.spec)?;
        }
        let (session, left_out) = open.await?;
        let mount_table = self.mount_table().without(&left_out);
        mount_table.reconcile(&saved.context.mount_table, &mut saved.baseline);
        saved.reserved.add_settings_of(&saved.folder);
        let mirror = Mirror::resume(&saved.folder, UndoStore::of_user()?, saved.baseline, false)
            .hint(format!("if it has moved, stop {name} and start it with the new --workspace"))?;
        mirror.host().reserved = saved.reserved;
        let mut context = BaselineContext { mount_table, ..saved.context };
        // The last start may have named no workspace, and still have mounted something in it.
        self.configure(&mirror, &mut context)?;
        let selection = Selection::new(&mirror.host().root, paths)?;
        Ok(Pull { session, mirror, selection, context })
    }

    fn mount_table(&self) -> MountTable {
        let has_volume = |part: &str| self.volumes.contains(&&*self.instance.resource(part));
        MountTable::of(self.record, self.service, has_volume, self.is_running)
    }

    /// Tells a mirror the instance's settings, and which of its pulls have been undone.
    fn configure(&self, mirror: &Mirror, context: &mut BaselineContext) -> Result<()> {
        let (host, record) = (&mut *mirror.host(), self.record);
        host.set_sandbox_name(self.instance.as_str());
        host.use_spec(&record.spec)?;
        host.keys = SecretValues::of_stored(&record.spec, &record.placeholders);
        context.undone_until = undo::rewind(host, context.undone_until)?;
        Ok(())
    }

    fn resume(
        &self,
        folder: &Path,
        saved: Option<&[u8]>,
        is_new: impl Fn(&str) -> bool,
    ) -> Result<(Mirror, BaselineContext)> {
        let (name, store, mount_table) = (self.instance, UndoStore::of_user()?, self.mount_table());
        // Against the baseline of a volume that was lost, every file would count as deleted.
        let is_fresh = is_new(&PlannedVolume::home_of(name, self.service));
        let Some(mut saved) = saved.filter(|_| !is_fresh).map(SavedWorkspace::parse).transpose()?
        else {
            let context = BaselineContext {
                mount_table,
                screening: None,
                undone_until: times::now(),
                has_masked: false,
            };
            return Ok((Mirror::resume(folder, store, Baseline::default(), is_fresh)?, context));
        };
        // If the old folder is gone, this is the same one after a move.
        if saved.folder.canonicalize().is_ok_and(|old| old != folder) {
            let old = saved.folder.display();
            return Err(anyhow!("{name} holds the workspace {old}, and two folders never mix")
                .hint(format!("start it with `--workspace {old}`, or use another name")));
        }
        let earlier = saved.context.mount_table.after_restart(|part| is_new(&name.resource(part)));
        mount_table.reconcile(&earlier, &mut saved.baseline);
        let mirror = Mirror::resume(folder, store, saved.baseline, false)?;
        mirror.host().reserved = saved.reserved;
        Ok((mirror, BaselineContext { mount_table, ..saved.context }))
    }
}

impl Pull {
    pub async fn apply(mut self) -> Result<(Changes, SavedWorkspace)> {
        let pulled = self.mirror.pull(&self.session, self.selection).await;
        let changes = pulled.context("cannot pull the workspace")?;
        Ok((changes, SavedWorkspace::of(&self.mirror, self.context)))
    }

    /// Changes nothing. Calls `show` with what there is to say of each file.
    pub async fn preview(
        mut self,
        detail: Detail,
        show: impl FnMut(&str) -> Result<()>,
    ) -> Result<Changes> {
        let planned = self.mirror.plan(&self.session, self.selection).await;
        let (plan, folder) = planned.context("cannot read the workspace")?;
        diff::show_each(&plan, &folder, detail, show)?;
        Ok(plan.forecast())
    }
}

impl SavedWorkspace {
    fn of(mirror: &Mirror, context: BaselineContext) -> Self {
        let host = &mut *mirror.host();
        let (folder, reserved) = (host.root.clone(), host.reserved.clone());
        Self {
            version: VERSION,
            folder,
            reserved,
            context,
            baseline: std::mem::take(&mut host.baseline),
        }
    }

    fn parse(text: &[u8]) -> Result<Self> {
        versioned::parse("the workspace's baseline", VERSION, text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_one_is_read_whole_and_a_later_one_is_refused() {
        let text = include_bytes!("../../../manage/tests/formats/workspace-v1.json");
        let mut written = serde_json::to_value(SavedWorkspace::parse(text).unwrap()).unwrap();
        let fields = written.as_object_mut().unwrap();
        fields.retain(|name, _| {
            !["screening", "undone_until", "has_masked"].contains(&name.as_str())
        });
        assert_eq!(written, serde_json::from_slice::<serde_json::Value>(text).unwrap());
        let error = SavedWorkspace::parse(br#"{"version": 3}"#).err().unwrap();
        assert_eq!(
            error.to_string(),
            "the workspace's baseline has version 3, and this manage reads 2"
        );
    }
}
