//! Moves a running instance's deadline.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use backend::{SharedBackend, VolumeInfo};
use model::plan::VolumeKind;
use model::record::Record;
use model::spec::{InstanceName, Span};
use wire::egress::ControlRequest;

use crate::credentials;
use crate::instance::Instance;

/// Returns the seconds that are left, and the record that the instance runs by.
pub(crate) async fn extend(
    backend: &SharedBackend,
    name: &InstanceName,
    by: Span,
) -> Result<(u64, Option<Record>)> {
    let (instance, _lock) = Instance::lock_any(backend, name).await?;
    let (deadline, record) = instance.existing()?.extend(by).await?;
    Ok((deadline.saturating_sub(backend.now().await?), record))
}

impl Instance {
    /// Returns the new deadline, and the record that the instance runs by.
    pub(crate) async fn extend(&self, by: Span) -> Result<(u64, Option<Record>)> {
        if !self.state(self.backend.now().await?).is_alive() {
            return Err(self.not_running());
        }
        let seconds = by.seconds();
        let (deadline, record) = if self.is_one_off() && self.egress().is_none() {
            (self.session(None).await?.extend(seconds).await?, None)
        } else {
            self.extend_with_tokens(seconds).await?
        };
        self.mark_deadline(deadline).await.map(|()| (deadline, record))
    }

    /// A container's deadline cannot change, so an empty volume carries the new one for `ls`.
    pub(crate) async fn mark_deadline(&self, deadline: u64) -> Result<()> {
        let (backend, name, kind) = (&self.backend, &self.name, VolumeKind::Deadline);
        let marker = VolumeInfo::new(kind.one_of(name, deadline), kind);
        backend
            .create_volume(
                name,
                &VolumeInfo { deadline: Some(deadline), one_off: self.is_one_off(), ..marker },
            )
            .await?;
        let older = self.volumes.iter().filter(|volume| volume.kind == Some(kind));
        backend
            .remove_volumes(name, &older.map(|volume| volume.name.clone()).collect::<Vec<_>>())
            .await
    }

    /// The deadline and the forwards' tokens move together, or not at all.
    async fn extend_with_tokens(&self, seconds: u64) -> Result<(u64, Option<Record>)> {
        let mut control = self.control().await?;
        let before = control.ask(&ControlRequest::Describe).await?;
        let record = before.record.map(|text| Record::parse(text.as_bytes())).transpose()?;
        let mut tokens = BTreeMap::new();
        if let Some(Record { spec, source, .. }) =
            record.as_ref().filter(|it| it.spec.tokens().count() > 0)
        {
            let variables = config::settings::variables_of(source)?;
            let deadline = before.deadline.saturating_add(seconds);
            tokens = credentials::tokens(spec, &self.name, deadline, &variables)
                .context("nothing was extended, as its tokens cannot be renewed")?;
        }
        Ok((control.ask(&ControlRequest::Extend { seconds, tokens }).await?.deadline, record))
    }
}
