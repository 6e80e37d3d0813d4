//! Keeps each app's output in the state volume, since a container's log goes with it.

use anyhow::{Context, Result};
use backend::{Container, LogQuery};
use futures_util::future::join_all;
use futures_util::{StreamExt, TryStreamExt};
use model::plan::VolumeKind;
use report::events;
use wire::layout::STATE_DIR;

use crate::instance::Instance;

/// How the names of those files begin.
pub(crate) const PREFIX: &str = "log-";

impl Instance {
    /// A failure is only told: nothing may keep an instance from stopping.
    pub(super) async fn save_logs(&self) {
        if self.is_one_off() || (self.egress().is_none() && !self.has_volume(VolumeKind::State)) {
            return;
        }
        let saved = self.apps().map(async |app| {
            self.save_log(app).await.with_context(|| format!("the log of {} is lost", app.service))
        });
        for error in join_all(saved).await.into_iter().filter_map(Result::err) {
            events::warn(format!("{error:#}"));
        }
    }

    /// The output of the last run of `service` that printed anything.
    pub(crate) async fn saved_log(&self, service: &str) -> Result<Vec<u8>> {
        Ok(self.read_state(&file(service)).await?.unwrap_or_default())
    }

    /// The end of a container's log. It is untrusted text.
    pub(crate) async fn last_output(&self, container: &Container) -> Result<String> {
        let query = LogQuery { last_lines: Some(30), ..LogQuery::default() };
        let lines: Vec<_> = self.backend.logs(container, query).try_collect().await?;
        Ok(String::from_utf8_lossy(&lines.concat()).into_owned())
    }

    async fn save_log(&self, app: &Container) -> Result<()> {
        let mut lines = self.backend.logs(app, LogQuery::default());
        let (mut log, mut failure) = (Vec::new(), None);
        while let Some(line) = lines.next().await.filter(|_| failure.is_none()) {
            match line {
                Ok(line) => log.extend_from_slice(line.as_ref()),
                Err(error) => failure = Some(error),
            }
        }
        // A killed command had saved it, and was removing the container.
        if failure.is_some() && self.backend.termination(app).await?.is_none() {
            return Ok(());
        }
        // A start that fails before the release must not wipe out the run before it.
        if !log.is_empty() {
            self.write_state(&file(&app.service), &log).await?;
        }
        failure.map_or(Ok(()), |error| Err(error).context("its end cannot be read"))
    }
}

fn file(service: &str) -> String {
    format!("{STATE_DIR}/{PREFIX}{service}")
}
