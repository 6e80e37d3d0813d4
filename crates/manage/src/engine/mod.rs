//! The Docker engine, which is the source of truth about every instance.

mod archive;
mod containers;
pub(crate) mod disk;
mod endpoint;
mod holder;
pub(crate) mod labels;
mod limits;
mod stream;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, anyhow};
use bollard::Docker;
use bollard::errors::Error as EngineError;
use bollard::models::SystemInfo;
use report::Hint;
use tokio::sync::OnceCell;

pub(crate) use self::archive::PathKind;
pub(crate) use self::containers::Lifetime;
pub(crate) use self::endpoint::Endpoint;
pub(crate) use self::holder::Holder;
pub(crate) use self::stream::Stream;

/// How long the engine may take to answer an ordinary request.
pub(crate) const TIMEOUT: Duration = Duration::from_secs(60);
const GREETING_TIMEOUT: Duration = Duration::from_secs(10);
/// For requests that are answered only when a whole image or volume has been written.
const BULK_TIMEOUT: Duration = Duration::from_secs(6 * 3600);

#[derive(Clone)]
pub(crate) struct Engine {
    pub(crate) docker: Docker,
    pub(crate) endpoint: Arc<Endpoint>,
    info: Arc<OnceCell<(SystemInfo, Instant)>>,
}

impl Engine {
    pub(crate) async fn connect() -> Result<Self> {
        let endpoint = Endpoint::current().await?;
        let docker =
            async { endpoint.client()?.with_timeout(GREETING_TIMEOUT).negotiate_version().await };
        let docker = docker.await.map_err(|error| endpoint.explain(error))?.with_timeout(TIMEOUT);
        Ok(Self { docker, endpoint: Arc::new(endpoint), info: Arc::default() })
    }

    /// The client for requests whose time grows with the data.
    pub(crate) fn bulk(&self) -> Docker {
        self.docker.clone().with_timeout(BULK_TIMEOUT)
    }

    pub(crate) async fn info(&self) -> Result<&SystemInfo> {
        Ok(&self.timed_info().await?.0)
    }

    /// Unix seconds by the engine's clock, which is the one that containers keep deadlines by.
    pub(crate) async fn now(&self) -> Result<u64> {
        let now = if self.endpoint.is_local() {
            SystemTime::now()
        } else {
            let (info, asked) = self.timed_info().await?;
            parse_time(info.system_time.as_deref().unwrap_or_default())? + asked.elapsed()
        };
        Ok(now.duration_since(UNIX_EPOCH)?.as_secs())
    }

    pub(crate) async fn is_rootless(&self) -> Result<bool> {
        Ok(self.info().await?.security_options.iter().flatten().any(|it| it == "name=rootless"))
    }

    /// Fails, saying what was refused, unless the engine runs on this machine.
    pub(crate) fn require_local(&self, feature: &str) -> Result<()> {
        if self.endpoint.is_local() {
            return Ok(());
        }
        let host = &self.endpoint.host;
        Err(anyhow!("{feature} needs this machine's disk, and the engine at {host} is remote")
            .hint("run manage on the engine's machine, or copy the files in with --workspace"))
    }

    async fn timed_info(&self) -> Result<&(SystemInfo, Instant)> {
        let ask = async || anyhow::Ok((self.docker.info().await?, Instant::now()));
        self.info.get_or_try_init(ask).await.context("cannot ask the engine about itself")
    }
}

/// Turns the engine's "no such thing" into `None`.
pub(crate) fn found<T>(result: Result<T, EngineError>) -> Result<Option<T>, EngineError> {
    match result {
        Err(error) if has_status(&error, 404) => Ok(None),
        other => other.map(Some),
    }
}

pub(crate) fn has_status(error: &EngineError, status: u16) -> bool {
    matches!(error, EngineError::DockerResponseServerError { status_code, .. } if *status_code == status)
}

/// A list filter for resources that carry `label`, given as `KEY` or `KEY=VALUE`.
pub(crate) fn with_label(label: &str) -> Option<HashMap<String, Vec<String>>> {
    Some(HashMap::from([("label".to_owned(), vec![label.to_owned()])]))
}

/// What to do about an error that any request can meet.
pub(crate) fn remedy(error: &(dyn std::error::Error + 'static)) -> Option<&'static str> {
    matches!(error.downcast_ref(), Some(EngineError::RequestTimeoutError)).then_some(
        "the Docker engine did not answer in time; see whether `docker ps` does, and its log",
    )
}

/// The engine writes times in its own zone.
fn parse_time(text: &str) -> Result<SystemTime> {
    let parsed = || {
        if text.ends_with('Z') {
            return humantime::parse_rfc3339(text).ok();
        }
        let (local, zone) = text.split_at_checked(text.len().checked_sub("+00:00".len())?)?;
        let local = humantime::parse_rfc3339_weak(local).ok()?;
        let minutes =
            zone.get(1..3)?.parse::<u64>().ok()? * 60 + zone.get(4..)?.parse::<u64>().ok()?;
        let offset = Duration::from_secs(minutes * 60);
        Some(if zone.starts_with('+') { local - offset } else { local + offset })
    };
    parsed().with_context(|| format!("the engine gave its time as {text:?}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_engines_zone_does_not_move_a_deadline() {
        let noon = parse_time("2030-01-01T12:00:00.5Z").unwrap();
        assert_eq!(parse_time("2030-01-01T17:30:00.5+05:30").unwrap(), noon);
        assert_eq!(parse_time("2030-01-01T04:00:00.5-08:00").unwrap(), noon);
    }
}
