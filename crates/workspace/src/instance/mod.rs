//! An instance's workspace: filled at each start, and pulled or pushed on request.
//!
//! In between, the baseline lies in the state volume, which the app never mounts.

mod mount_table;
mod open;
mod saved;

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use config::logins::SecretValues;
use model::plan::PlannedVolume;
use model::record::Record;
use model::spec::{InstanceName, MountPath, ServiceName};
use report::{Hint, Step, events, text};
use session::Session;
use wire::layout::STATE_DIR;

use self::mount_table::MountTable;
use self::open::OpenWorkspace;
pub use self::open::Pull;
use self::saved::BaselineContext;
pub use self::saved::SavedWorkspace;
use crate::exchange::{ExchangeMemory, LazySession, SandboxFacts};
use crate::store::UndoStore;
use crate::tree::baseline::Baseline;
use crate::tree::selection::Selection;
use crate::tree::times;
use crate::{Mirror, Pushed, undo};

/// The workspace of one service of an instance.
pub struct InstanceWorkspace<'a> {
    pub instance: &'a InstanceName,
    pub record: &'a Record,
    pub service: &'a ServiceName,
    /// The names of the instance's volumes that exist.
    pub volumes: Vec<&'a str>,
    pub is_running: bool,
}

impl InstanceWorkspace<'_> {
    /// Where its [`SavedWorkspace`] lies.
    pub fn state_file(&self) -> String {
        format!("{STATE_DIR}/workspace-{}.json", self.service)
    }

    /// Gives the service what changed in `folder` since the last transfer, and keeps its work.
    /// `is_new` tells whether a volume was only just created.
    pub async fn fill(
        &self,
        (session, git): (Session, LazySession),
        folder: &Path,
        saved: Option<&[u8]>,
        is_new: impl Fn(&str) -> bool,
    ) -> Result<SavedWorkspace> {
        let _step = Step::begin("Copying the workspace");
        let (mirror, context) = self.resume(folder, saved, is_new)?;
        let mut open = self.open((session, git), mirror, context)?;
        open.screen();
        let pushed = open.exchange().push().await?;
        for path in &pushed.files.conflicts {
            let (name, path) = (self.instance, text::printable(path));
            events::warn(format!("{name} keeps its own {path}, which also changed on the host"));
        }
        let lines = [pushed.files.skips(), pushed.commit_lines(), pushed.files.whereabouts()];
        lines.concat().iter().for_each(|line| events::note(format!("workspace: {line}")));
        let (notes, saved) = open.close();
        notes.note();
        Ok(saved)
    }

    /// The same for a service that runs.
    pub async fn push(
        &self,
        (session, git): (Session, LazySession),
        saved: Option<&[u8]>,
    ) -> Result<(Pushed, SavedWorkspace)> {
        let saved = self.require(saved.filter(|_| self.record.spec.workspace.is_some()))?;
        SecretValues::require_values(&self.record.spec)?;
        let mut open = self.reopen((session, git), saved, &[])?;
        open.screen();
        let mut pushed = open.exchange().push_running().await?;
        let (mut notes, saved) = open.close();
        pushed.files.skipped.append(&mut notes.skipped);
        Ok((pushed, saved))
    }

    /// `open` gives a session for the service's files, and the paths of the volumes that it lacks.
    pub async fn pull(
        &self,
        saved: Option<&[u8]>,
        paths: &[PathBuf],
        open: impl Future<Output = Result<(Session, Vec<MountPath>)>>,
        git: LazySession,
    ) -> Result<Pull> {
        let saved = self.require(saved)?;
        if saved.context.has_masked {
            SecretValues::require_values(&self.record.spec)?;
        }
        let (session, left_out) = open.await?;
        let open = self.reopen((session, git), saved, &left_out)?;
        let selection = Selection::new(&open.mirror.host().root, paths)?;
        Ok(Pull { open, selection })
    }

    fn require(&self, saved: Option<&[u8]>) -> Result<SavedWorkspace> {
        let name = self.instance;
        let saved = saved.ok_or_else(|| anyhow!("{name} has no workspace")).hint(format!(
            "start it with --workspace DIR, or copy with `manage cp {name}:PATH DEST`"
        ))?;
        SavedWorkspace::parse(saved)
    }

    /// For a container that has not been replaced since the baseline was stored, or for none.
    fn reopen(
        &self,
        sessions: (Session, LazySession),
        mut saved: SavedWorkspace,
        left_out: &[MountPath],
    ) -> Result<OpenWorkspace> {
        let (name, mount_table) = (self.instance, self.mount_table().without(left_out));
        mount_table.reconcile(&saved.context.mount_table, &mut saved.baseline);
        saved.reserved.add_settings_of(&saved.folder);
        let mirror = Mirror::resume(&saved.folder, UndoStore::of_user()?, saved.baseline, false)
            .hint(format!("if it has moved, stop {name} and start it with the new --workspace"))?;
        mirror.host().reserved = saved.reserved;
        // The last start may have named no workspace, and still have mounted something in it.
        self.open(sessions, mirror, BaselineContext { mount_table, ..saved.context })
    }

    fn open(
        &self,
        (session, git): (Session, LazySession),
        mirror: Mirror,
        mut context: BaselineContext,
    ) -> Result<OpenWorkspace> {
        self.configure(&mirror, &mut context)?;
        let name = match self.record.layouts.len() {
            1 => self.instance.to_string(),
            _ => format!("{}_{}", self.instance, self.service),
        };
        let placeholders = self.record.placeholders.values().cloned().collect();
        let while_running = MountTable::of(self.record, self.service, |_| true, true);
        let sandbox = SandboxFacts { name, placeholders, mounts: while_running.in_workspace() };
        Ok(OpenWorkspace { session, git, mirror, context, sandbox })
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
                exchange: ExchangeMemory::default(),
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
