//! Opens the ways into an instance's containers.

use anyhow::{Error, Result, anyhow};
use backend::{Channels, LogQuery, Unreleased};
use futures_util::TryStreamExt;
use futures_util::future::try_join_all;
use model::plan::{EGRESS, Plan};
use model::spec::ServiceName;
use report::text;

use super::gvisor;
use crate::engine::Engine;
use crate::placement::DockerPlacement;

/// Into `egress` and these services, each once `has_started` returns for its name.
pub(super) async fn open<Started: Future<Output = ()>>(
    engine: &Engine,
    plan: &Plan,
    placed: &DockerPlacement,
    services: Vec<ServiceName>,
    has_started: impl Fn(String) -> Started,
) -> Result<Unreleased> {
    let has_started = &has_started;
    let sessions = services.into_iter().map(|service| async move {
        has_started(service.to_string()).await;
        let opened = if placed.is_under_gvisor() {
            gvisor::open(engine, plan, &service).await
        } else {
            engine.open_session(&plan.name, service.as_str()).await
        };
        match opened {
            Ok(session) => Ok((service, session)),
            Err(error) => Err(with_last_words(engine, plan, &service, error).await),
        }
    });
    let control = async {
        has_started(EGRESS.to_owned()).await;
        engine.open_control(&plan.name).await
    };
    let (control, sessions) = tokio::try_join!(control, try_join_all(sessions))?;
    Ok(Unreleased {
        control: Some(control),
        sessions: sessions.into_iter().collect(),
        attached: Vec::new(),
    })
}

/// A supervisor that refuses its container says why in its log.
async fn with_last_words(
    engine: &Engine,
    plan: &Plan,
    service: &ServiceName,
    error: Error,
) -> Error {
    let query = LogQuery { last_lines: Some(1), ..LogQuery::default() };
    let log = engine.output(&plan.name.resource(service), query).try_collect::<Vec<_>>().await;
    let log = String::from_utf8_lossy(&log.unwrap_or_default().concat()).into_owned();
    match log.strip_prefix("paddock: ") {
        Some(words) => anyhow!("{service} cannot start: {}", text::printable(words.trim_end())),
        None => error,
    }
}
