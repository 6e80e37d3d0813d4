//! What the proxies of an instance's builds recorded. It is kept apart from the app's audit, whose
//! rules are others.

use anyhow::Result;
use backend::BuildAudit;
use wire::audit;

use crate::instance::Instance;

/// In the format of the app's audit.
pub(crate) const FILE: &str = "/state/build-audit.jsonl";
const MAX_STORED: usize = 10_000;

impl Instance {
    pub(crate) async fn build_audit(&self) -> Result<Vec<audit::AuditRecord>> {
        model::audit::parse(&self.read_state(FILE).await?.unwrap_or_default())
    }

    /// Moves the records of `new` behind those of earlier builds. It needs its state volume.
    pub(crate) async fn store_build_audit(&self, new: &BuildAudit) -> Result<()> {
        let records = new.take();
        if records.is_empty() {
            return Ok(());
        }
        let stored = async {
            let now = self.refresh().await?;
            let (all, mut lines) =
                ([now.build_audit().await?, records.clone()].concat(), Vec::new());
            for record in &all[all.len().saturating_sub(MAX_STORED)..] {
                serde_json::to_writer(&mut lines, record)?;
                lines.push(b'\n');
            }
            now.write_state(FILE, &lines).await
        };
        stored.await.inspect_err(|_| new.add(records))
    }
}
