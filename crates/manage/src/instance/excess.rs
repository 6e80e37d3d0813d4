//! Which apps were ended for writing too much. Their containers say so, and after those the state
//! volume does.

use std::collections::BTreeMap;

use anyhow::Result;
use backend::Container;
use model::record::Record;
use model::versioned;
use report::events;
use serde::{Deserialize, Serialize};
use wire::disk::{EXIT_DISK, Excess};

use crate::instance::Instance;

const FILE: &str = "/state/disk-endings.json";
const VERSION: u64 = 1;

#[derive(Serialize, Deserialize)]
struct DiskEndings {
    version: u64,
    /// The first deadline of the launch that this is about, which tells it from a later one.
    launch: u64,
    services: BTreeMap<String, Excess>,
}

impl Instance {
    /// By service, for the containers that are still there.
    pub(crate) async fn excesses(&self) -> BTreeMap<String, Excess> {
        let mut excesses = BTreeMap::new();
        for app in self.apps() {
            excesses.extend(self.excess_of(app).await.map(|it| (app.service.to_owned(), it)));
        }
        excesses
    }

    /// Call it before the containers go. Nothing may keep them from going, so it only warns.
    pub(crate) async fn keep_disk_endings(&self) {
        let services = self.excesses().await;
        let launch = self.apps().find_map(|app| app.deadline);
        let Some(launch) = launch.filter(|_| !services.is_empty() && !self.is_one_off()) else {
            return;
        };
        let endings = DiskEndings { version: VERSION, launch, services };
        let kept = async { self.write_state(FILE, &serde_json::to_vec(&endings)?).await };
        if let Err(error) = kept.await {
            events::warn(format!("cannot record why {} was ended: {error:#}", self.name));
        }
    }

    /// What [`keep_disk_endings`](Self::keep_disk_endings) kept of the record's launch.
    pub(crate) async fn kept_excesses(&self, record: &Record) -> Result<BTreeMap<String, Excess>> {
        let Some(json) = self.read_state(FILE).await? else { return Ok(BTreeMap::new()) };
        let DiskEndings { launch, services, .. } = versioned::parse(FILE, VERSION, &json)?;
        let is_current = record.launch.as_ref().is_some_and(|it| it.placement.deadline == launch);
        Ok(if is_current { services } else { BTreeMap::new() })
    }

    /// An app can exit with that code of its own accord.
    pub(super) async fn excess_of(&self, member: &Container) -> Option<Excess> {
        member.exit_code.filter(|code| *code == i64::from(EXIT_DISK))?;
        Excess::at_end_of(&self.last_output(member).await.ok()?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_still_opens() {
        let json = include_bytes!("../../tests/formats/disk-endings-v1.json");
        let endings: DiskEndings = versioned::parse(FILE, VERSION, json).unwrap();
        assert_eq!(
            (endings.launch, endings.services["app"]),
            (1_798_200_000, Excess::BytesOverLimit)
        );
    }
}
