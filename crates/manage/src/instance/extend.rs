//! Moves a running instance's deadline.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use model::plan::VolumeKind;
use model::spec::Span;
use wire::egress::Request;

use crate::credentials;
use crate::engine::labels;
use super::{Instance, Record, create_volume, kind_of};

impl Instance {
    /// Returns the new deadline, and the record that the instance runs by.
    pub(crate) async fn extend(&self, by: Span) -> Result<(u64, Option<Record>)> {
        let Self { engine, name, .. } = self;
        if !self.state(engine.now().await?).is_alive() {
            return Err(self.not_running());
        }
        let (seconds, is_one_off) = (by.seconds(), self.is_one_off());
        let (deadline, record) = if is_one_off && self.egress().is_none() {
            (self.session(None).await?.extend(seconds).await?, None)
        } else {
            self.extend_with_tokens(seconds).await?
        };

        // A container's labels cannot change, so an empty volume carries the new deadline for `ls`.
        let (kind, text) = (VolumeKind::Deadline, deadline.to_string());
        let mut marks = vec![(labels::KIND, kind.as_str()), (labels::DEADLINE, &text)];
        marks.extend(is_one_off.then_some((labels::ONE_OFF, "true")));
        create_volume(engine, name, &kind.one_of(name, &text), labels::of(name, &marks)).await?;
        let older = self.volumes.iter().filter(|volume| kind_of(volume) == Some(kind));
        self.remove_volumes(&older.map(|volume| volume.name.clone()).collect::<Vec<_>>()).await?;
        Ok((deadline, record))
    }

    /// The deadline and the forwards' tokens move together, or not at all.
    async fn extend_with_tokens(&self, seconds: u64) -> Result<(u64, Option<Record>)> {
        let mut control = self.control().await?;
        let before = control.ask(&Request::Describe).await?;
        let record = before.record.map(|text| Record::parse(text.as_bytes())).transpose()?;
        let mut tokens = BTreeMap::new();
        if let Some(Record { spec, source, .. }) =
            record.as_ref().filter(|it| it.spec.tokens().count() > 0)
        {
            let variables = source.variables()?;
            let deadline = before.deadline.saturating_add(seconds);
            tokens = credentials::tokens(spec, &self.name, deadline, &variables)
                .context("nothing was extended, as its tokens cannot be renewed")?;
        }
        Ok((control.ask(&Request::Extend { seconds, tokens }).await?.deadline, record))
    }
}
