//! Reads and writes the state volume, whether or not the instance runs.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, Result};
use egress_policy::Hostname;
use wire::egress::Request;
use wire::layout::{ALLOWLIST_FILE, RECORD_FILE, STATE_DIR};

use super::{Instance, Record};
use crate::engine::{Archive, Holder, Owner};
use crate::plan::VolumeKind;
use crate::spec::hosts;

/// What an instance's last start left in its state volume.
pub(crate) struct Stored {
    pub(crate) record: Record,
    /// The allowlist, as `allow` and `revoke` have left it.
    pub(crate) hosts: BTreeSet<Hostname>,
}

impl Instance {
    pub(crate) async fn record(&self) -> Result<Record> {
        let stored = self.stored().await?;
        Ok(stored.with_context(|| format!("{} has never finished starting", self.name))?.record)
    }

    pub(crate) async fn stored(&self) -> Result<Option<Stored>> {
        let (record, hosts) = match self.describe().await {
            Some(live) if live.provisioned => {
                (live.record.map(String::into_bytes), live.hosts.join("\n"))
            }
            _ => {
                let [record, hosts] = self.read_states([RECORD_FILE, ALLOWLIST_FILE]).await?;
                (record, String::from_utf8(hosts.unwrap_or_default())?)
            }
        };
        let Some(record) = record else { return Ok(None) };
        let hosts = hosts::from_lines(&hosts, Path::new(ALLOWLIST_FILE))?;
        Ok(Some(Stored { record: Record::parse(&record)?, hosts }))
    }

    /// What `egress` says of itself, if it runs and answers.
    pub(crate) async fn describe(&self) -> Option<wire::egress::Description> {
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
        let mut contents = [const { None }; N];
        if self.has_volume(VolumeKind::State) {
            let (container, folder) = self.reach_state().await?;
            let read = async {
                for (content, path) in contents.iter_mut().zip(paths) {
                    *content = self
                        .engine
                        .read_file(&container, &format!("{folder}/{}", inside(path)))
                        .await?;
                }
                anyhow::Ok(())
            };
            let read = read.await;
            read.and(self.leave_state(&container).await)?;
        }
        Ok(contents)
    }

    pub(crate) async fn write_state(&self, path: &str, content: &[u8]) -> Result<()> {
        let mut archive = Archive::new()?;
        archive.file(inside(path), Owner::PADDOCK, 0o600, content)?;
        let tar = archive.into_stream()?;
        let (container, folder) = self.reach_state().await?;
        let written = self.engine.upload(&container, &folder, tar).await;
        written.and(self.leave_state(&container).await)
    }

    /// A container that mounts the volume, and where.
    async fn reach_state(&self) -> Result<(String, String)> {
        if let Some(egress) = self.egress() {
            return Ok((egress.id.clone(), STATE_DIR.to_owned()));
        }
        let volume = VolumeKind::State.of(&self.name);
        let holder =
            Holder::create(&self.engine, &self.name, std::slice::from_ref(&volume)).await?;
        Ok((holder.container, Holder::path(&volume)))
    }

    async fn leave_state(&self, container: &str) -> Result<()> {
        if self.egress().is_some() { Ok(()) } else { self.engine.remove(container).await }
    }
}

fn inside(path: &str) -> &str {
    path.strip_prefix(STATE_DIR).unwrap_or(path).trim_start_matches('/')
}
