//! What a build's proxy recorded. It is kept apart from the app's audit, whose rules are others.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::{Result, anyhow, ensure};
use model::audit;
use report::text::BinaryBytes;
use wire::audit::{Event, Reason, Record, Subject, Totals, Verdict};

use crate::instance::Instance;

/// A build that asks for more hosts and ports than this is ended, since none may go unrecorded.
const MAX_SUBJECTS: usize = 2000;
const MAX_STORED: usize = 5 * MAX_SUBJECTS;

/// Its clones share their records.
#[derive(Debug, Clone, Default)]
pub(crate) struct BuildAudit(Arc<Mutex<State>>);

#[derive(Debug, Default)]
struct State {
    totals: Totals,
    subjects: BTreeSet<Subject>,
}

impl BuildAudit {
    /// In the state volume, in the format of the app's audit.
    pub(crate) const FILE: &str = "/state/build-audit.jsonl";

    /// Adds these records to those of the instance's earlier builds. It needs its state volume.
    pub(crate) async fn store(&self, instance: &Instance) -> Result<()> {
        let new = self.records();
        if new.is_empty() {
            return Ok(());
        }
        let instance = instance.refresh().await?;
        let all = [Self::stored(&instance).await?, new].concat();
        let mut lines = Vec::new();
        for record in &all[all.len().saturating_sub(MAX_STORED)..] {
            serde_json::to_writer(&mut lines, record)?;
            lines.push(b'\n');
        }
        instance.write_state(Self::FILE, &lines).await?;
        *self.state() = State::default();
        Ok(())
    }

    pub(crate) async fn stored(instance: &Instance) -> Result<Vec<Record>> {
        audit::parse(&instance.read_state(Self::FILE).await?.unwrap_or_default())
    }


    pub(super) fn summary(&self) -> Option<String> {
        let records = self.records();
        (!records.is_empty()).then(|| format!("The build asked for:\n{}", Self::table(&records)))
    }

    pub(super) fn add(&self, other: Self) {
        let mut state = self.state();
        other.records().into_iter().for_each(|record| state.totals.add(record, usize::MAX));
    }

    /// Takes the whole lines out of the proxy's stderr. One that is no record says why it failed.
    pub(super) fn take_lines(&self, text: &mut Vec<u8>) -> Result<()> {
        let whole = text.iter().rposition(|&byte| byte == b'\n').map_or(0, |last| last + 1);
        let mut state = self.state();
        for line in text.drain(..whole).as_slice().split_inclusive(|&byte| byte == b'\n') {
            let record: Record = serde_json::from_slice(line)
                .map_err(|_| anyhow!("{}", String::from_utf8_lossy(line).trim()))?;
            state.subjects.extend(record.subject().cloned());
            state.totals.add(record, usize::MAX);
        }
        ensure!(
            state.subjects.len() <= MAX_SUBJECTS,
            "the build asked for over {MAX_SUBJECTS} hosts"
        );
        Ok(())
    }

    fn records(&self) -> Vec<Record> {
        let totals = &mut self.state().totals;
        let records: Vec<_> = std::mem::take(totals).into_records().collect();
        records.iter().for_each(|record| totals.add(record.clone(), usize::MAX));
        records
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

