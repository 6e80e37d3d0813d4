//! Moves a running instance's deadline.

use anyhow::Result;
use wire::egress::Request;

use super::{Instance, Record, create_volume, kind_of};
use crate::engine::labels;
use crate::plan::VolumeKind;
use crate::spec::Span;

impl Instance {
    /// Returns the new deadline, and the record that the instance runs by.
    pub(crate) async fn extend(&self, by: Span) -> Result<(u64, Record)> {
        let Self { engine, name, .. } = self;
        if !self.state(engine.now().await?).is_alive() {
            return Err(self.not_running());
        }
        let request = Request::Extend { seconds: by.seconds() };
        let extended = self.control().await?.ask(&request).await?;

        // A container's labels cannot change, so an empty volume carries the new deadline for `ls`.
        let (kind, deadline) = (VolumeKind::Deadline, extended.deadline.to_string());
        let marks = [(labels::KIND, kind.as_str()), (labels::DEADLINE, &deadline)];
        create_volume(engine, name, &kind.one_of(name, &deadline), labels::of(name, &marks))
            .await?;
        let older = self.volumes.iter().filter(|volume| kind_of(volume) == Some(kind));
        self.remove_volumes(&older.map(|volume| volume.name.clone()).collect::<Vec<_>>()).await?;
        Ok((extended.deadline, Record::parse(extended.record.unwrap_or_default().as_bytes())?))
    }
}
