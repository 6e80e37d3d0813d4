//! Reads and writes the state volume, whether or not the instance runs.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use egress_policy::{Allowlist, HostChanges, Hostname};
use model::plan::VolumeKind;
use model::record::Record;
use report::Hint;
use wire::egress::Ending;
use wire::layout::{ALLOWLIST_FILE, ENDING_FILE, HOST_CHANGES_FILE, RECORD_FILE};

use crate::instance::Instance;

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

    /// Whether the record describes these very containers. After a start that was killed it does not.
    pub(crate) fn is_described_by(&self, record: &Record) -> bool {
        let deadline = record.launch.as_ref().map(|launch| launch.placement.deadline);
        deadline.is_some() && self.members().all(|member| member.deadline == deadline)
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

    /// `path` is as `egress` sees it, under `/state`.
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
        let contents = self.backend.read_state(self, &paths).await?;
        contents.try_into().ok().context("the back end left a file out")
    }

    pub(crate) async fn write_state(&self, path: &str, content: &[u8]) -> Result<()> {
        self.backend.write_state(self, path, content).await
    }
}

pub(crate) const HOST_FILES: [&str; 3] = [RECORD_FILE, HOST_CHANGES_FILE, ALLOWLIST_FILE];

pub(super) type HostSet = BTreeSet<Hostname>;

/// From the texts of [`HOST_CHANGES_FILE`] and [`ALLOWLIST_FILE`]. Version 1 kept only the latter,
/// and with neither, no host is in force.
pub(crate) fn host_changes(
    record: Option<&Record>,
    changes: Option<&str>,
    list: Option<&str>,
) -> Result<HostChanges> {
    let read = || match (changes, record) {
        (Some(text), _) => anyhow::Ok(text.parse()?),
        (None, Some(record)) => {
            let configured = Allowlist::from_iter(record.spec.hosts());
            Ok(HostChanges::between(&configured, &list.unwrap_or_default().parse()?))
        }
        (None, None) => Ok(HostChanges::default()),
    };
    read()
        .context("cannot read which hosts were allowed and revoked")
        .hint("`manage start --reset` forgets them")
}

/// The list in force and the changes behind it, from the contents of [`HOST_FILES`].
pub(crate) fn hosts_in(files: [Option<Vec<u8>>; 3]) -> Result<(HostSet, HostChanges)> {
    let [record, changes, list] = files.map(|file| file.map(String::from_utf8).transpose());
    let record = record?.map(|text| Record::parse(text.as_bytes())).transpose()?;
    let changes = host_changes(record.as_ref(), changes?.as_deref(), list?.as_deref())?;
    let configured = record.map(|record| record.spec.hosts()).unwrap_or_default();
    Ok((changes.over(&configured).iter().cloned().collect(), changes))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn in_force(changes: Option<&str>, list: Option<&str>) -> Result<String> {
        // It configures api.example.com, and model.example.com for a secret.
        let record = Record::parse(include_bytes!("../../tests/formats/instance-v1.json"))?;
        let mut configured = record.spec.hosts();
        configured.insert("new.example.com".parse()?);
        Ok(host_changes(Some(&record), changes, list)?.over(&configured).to_string())
    }

    #[test]
    fn a_version_1_list_becomes_what_was_allowed_and_revoked() {
        let list = in_force(None, Some("b.example.com\nmodel.example.com\n")).unwrap();
        assert_eq!(list, "b.example.com\nmodel.example.com\nnew.example.com\n");
        assert_eq!(in_force(None, None).unwrap(), "new.example.com\n");
    }

    #[test]
    fn stored_changes_beat_that_list_and_the_last_line_for_a_host_holds() {
        let stored = "paddock host changes 1\n+b.example.com\n+c.example.com\n-api.example.com\n\
            -c.example.com\n\n\n";
        let list = in_force(Some(stored), Some("api.example.com\n")).unwrap();
        assert_eq!(list, "b.example.com\nmodel.example.com\nnew.example.com\n");
        for damaged in ["", "paddock host changes 2\n", "paddock host changes 1\napi.example.com\n"]
        {
            assert!(in_force(Some(damaged), None).is_err(), "{damaged}");
        }
    }
}
