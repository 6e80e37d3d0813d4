//! Reads and writes the state volume, whether or not the instance runs.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail};
use egress_policy::{HostChanges, Hostname};
use model::Owner;
use model::plan::VolumeKind;
use tarball::Archive;
use wire::egress::{Description, Ending, Request};
use wire::layout::{ALLOWLIST_FILE, ENDING_FILE, HOST_CHANGES_FILE, RECORD_FILE, STATE_DIR};

use crate::engine::Holder;
use super::{Instance, Record, host_changes};

const ATTEMPTS: usize = 3;

/// What an instance's last start left in its state volume.
pub(crate) struct Stored {
    pub(crate) record: Record,
    /// The allowlist, as `allow` and `revoke` have left it.
    pub(crate) hosts: BTreeSet<Hostname>,
    pub(crate) changes: HostChanges,
    /// The changes were worked out from a version 1 list, and are not stored as such yet.
    pub(crate) are_changes_derived: bool,
    /// Absent while it runs, and if `egress` was killed.
    pub(crate) ending: Option<Ending>,
}

impl Instance {
    pub(crate) async fn record(&self) -> Result<Record> {
        let stored = self.stored().await?;
        Ok(stored.with_context(|| format!("{} has never finished starting", self.name))?.record)
    }

    pub(crate) async fn stored(&self) -> Result<Option<Stored>> {
        let [record, changes, list, ending] = match self.describe().await {
            Some(live) if live.provisioned => {
                [live.record, live.host_changes, Some(live.hosts.join("\n")), None]
            }
            _ => {
                let paths = [RECORD_FILE, HOST_CHANGES_FILE, ALLOWLIST_FILE, ENDING_FILE];
                let files = self.read_states(paths).await?;
                files.map(|file| file.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()))
            }
        };
        let Some(record) = record else { return Ok(None) };
        let (record, are_changes_derived) = (Record::parse(record.as_bytes())?, changes.is_none());
        let changes = host_changes(Some(&record), changes.as_deref(), list.as_deref())?;
        Ok(Some(Stored {
            hosts: changes.over(&record.spec.hosts()).iter().cloned().collect(),
            record,
            changes,
            are_changes_derived,
            ending: ending.and_then(|text| serde_json::from_str(&text).ok()),
        }))
    }

    /// What `egress` says of itself, if it runs and answers.
    pub(crate) async fn describe(&self) -> Option<Description> {
        self.control().await.ok()?.ask(&Request::Describe).await.ok()
    }

    /// `path` is as `egress` sees it, under [`STATE_DIR`].
    pub(crate) async fn read_state(&self, path: &str) -> Result<Option<Vec<u8>>> {
        let [content] = self.read_states([path]).await?;
        Ok(content)
    }

    pub(crate) async fn read_states<const N: usize>(
        &self,
        paths: [&str; N],
    ) -> Result<[Option<Vec<u8>>; N]> {
        if !self.has_volume(VolumeKind::State) {
            return Ok([const { None }; N]);
        }
        self.with_state(|container, folder| async move {
            let mut contents = [const { None }; N];
            for (content, path) in contents.iter_mut().zip(paths) {
                let path = format!("{folder}/{}", inside(path));
                *content = self.engine.read_file(&container, &path).await?;
            }
            Ok(contents)
        })
        .await
    }

    pub(crate) async fn write_state(&self, path: &str, content: &[u8]) -> Result<()> {
        self.with_state(|container, folder| async move {
            let mut archive = Archive::new()?;
            archive.file(inside(path), Owner::PADDOCK, 0o600, content)?;
            self.engine.upload(&container, &folder, archive.into_stream()?).await
        })
        .await
    }

    /// Lends `work` a container that mounts the volume, and the folder at which it does.
    ///
    /// Another command may remove that container meanwhile, even one that was killed. The engine then
    /// says of each file that it is missing, so the work is done again.
    async fn with_state<T, Work: Future<Output = Result<T>>>(
        &self,
        work: impl Fn(String, String) -> Work,
    ) -> Result<T> {
        let attempt = async |container: String, folder: String| {
            let outcome = work(container.clone(), folder).await;
            self.engine.state_of(&container).await?.map(|_| outcome).transpose()
        };
        if let Some(egress) = self.egress()
            && let Some(value) = attempt(egress.id.clone(), STATE_DIR.to_owned()).await?
        {
            return Ok(value);
        }
        let volumes = [VolumeKind::State.of(&self.name)];
        for _ in 0..ATTEMPTS {
            let lend = |holder: Holder| attempt(holder.container, Holder::path(&volumes[0]));
            if let Some(value) = Holder::with(&self.engine, &self.name, &volumes, lend).await? {
                return Ok(value);
            }
        }
        bail!("another command is at work on {}; try again", self.name)
    }
}

fn inside(path: &str) -> &str {
    path.strip_prefix(STATE_DIR).unwrap_or(path).trim_start_matches('/')
}
