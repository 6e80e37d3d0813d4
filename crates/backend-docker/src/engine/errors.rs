//! What the engine's errors mean.
//!
//! For some causes the engine and its tools give only a sentence. Those are read here and in
//! `image::build::client`, and leave as types.

use anyhow::Result;
use backend::{DiskFull, PortRefused};
use bollard::errors::Error as EngineError;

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

pub(crate) fn is_subnet_taken(error: &EngineError) -> bool {
    error.to_string().contains("overlap")
}

/// Adds [`PortRefused`] if the engine could not bind one of `ports`. On a remote engine, nothing
/// shows sooner that a port is taken.
pub(crate) fn naming_the_port(error: anyhow::Error, ports: &[u16]) -> anyhow::Error {
    let text = format!("{error:#}");
    let is_refused = text.contains("address already in use") || text.contains("already allocated");
    match ports.iter().find(|port| is_refused && text.contains(&format!("127.0.0.1:{port}"))) {
        Some(&port) => error.context(PortRefused(port)),
        None => error,
    }
}

/// Adds [`DiskFull`] if that is the cause.
pub(crate) fn naming_a_full_disk(error: anyhow::Error) -> anyhow::Error {
    let is_full = format!("{error:#}").to_lowercase().contains("no space left on device");
    if is_full { error.context(DiskFull) } else { error }
}

/// What to do about an error that any request can meet.
pub(super) fn remedy(error: &(dyn std::error::Error + 'static)) -> Option<&'static str> {
    matches!(error.downcast_ref(), Some(EngineError::RequestTimeoutError)).then_some(
        "the Docker engine did not answer in time; see whether `docker ps` does, and its log",
    )
}

#[cfg(test)]
mod tests {
    use anyhow::anyhow;

    use super::*;

    #[test]
    fn only_a_refusal_of_one_of_our_ports_is_typed() {
        let port = |text: &'static str| {
            naming_the_port(anyhow!(text), &[8000]).downcast::<PortRefused>().ok()
        };
        assert_eq!(
            port("Bind for 127.0.0.1:8000 failed: port is already allocated").unwrap().0,
            8000
        );
        assert!(port("listen tcp4 127.0.0.1:9000: bind: address already in use").is_none());
        assert!(port("cannot reach 127.0.0.1:8000").is_none());
    }
}
