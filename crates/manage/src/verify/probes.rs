//! The two places where the probe runs: in an app's container, and in one of its own.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use backend::{CanarySite, Duplex, Lent, SharedBackend};
use model::plan::Launch;
use probe::ProbeRequest;
use probe::canary::Location;
use serde::de::DeserializeOwned;
use session::Session;
use session_protocol::Exec;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::sync::{Mutex, OnceCell};
use wire::layout::PROBE;

use super::evidence::Seen;

const PATIENCE: Duration = Duration::from_secs(60);
const REPLY_BYTES: u64 = 16 << 20;

/// Runs the probe as a child of the supervisor, so it has the app's user, limits and variables.
pub(super) async fn ask_inside<T: DeserializeOwned>(
    session: &Seen<Session>,
    request: ProbeRequest,
) -> Seen<T> {
    let session = session.as_ref().map_err(Clone::clone)?;
    let exec = Exec {
        argv: vec![PROBE.to_owned()],
        cwd: Some("/".to_owned()),
        timeout: Some(PATIENCE),
        output_limit: Some(REPLY_BYTES),
        ..Exec::default()
    };
    let asked = async {
        let ran = session.execute(exec, &line(&request)?).await?;
        let complaint = String::from_utf8_lossy(&ran.stderr);
        ensure!(
            ran.exit_code == 0,
            "the probe exited with {} {:.200}",
            ran.exit_code,
            complaint.trim()
        );
        decode(&ran.stdout)
    };
    Ok(asked.await?)
}

/// It is started when it is first needed, and ends even if `manage` is killed.
pub(super) struct CanaryClient<'a> {
    backend: &'a SharedBackend,
    launch: &'a Launch,
    site: CanarySite,
    listen: ProbeRequest,
    container: Mutex<Option<Lent<Duplex>>>,
    location: OnceCell<Seen<Location>>,
}

impl<'a> CanaryClient<'a> {
    pub(super) fn new(
        backend: &'a SharedBackend,
        launch: &'a Launch,
        site: CanarySite,
        listen: ProbeRequest,
    ) -> Self {
        Self {
            backend,
            launch,
            site,
            listen,
            container: Mutex::default(),
            location: OnceCell::new(),
        }
    }

    pub(super) async fn location(&self) -> Seen<&Location> {
        let start = async || Ok(self.start().await.context("a canary did not start")?);
        self.location.get_or_init(start).await.as_ref().map_err(Clone::clone)
    }

    pub(super) async fn ask<T: DeserializeOwned>(&self, request: ProbeRequest) -> Seen<T> {
        self.location().await?;
        let mut container = self.container.lock().await;
        Ok(exchange(&mut container.as_mut().context("the canary is gone")?.value, &request).await?)
    }

    pub(super) async fn remove(self) -> Result<()> {
        let Some(Lent { value: _stream, give_back }) = self.container.into_inner() else {
            return Ok(());
        };
        give_back.await
    }

    async fn start(&self) -> Result<Location> {
        let started = self.backend.start_canary(self.launch, self.site).await?;
        exchange(&mut self.container.lock().await.insert(started).value, &self.listen).await
    }
}

async fn exchange<T: DeserializeOwned>(stream: &mut Duplex, request: &ProbeRequest) -> Result<T> {
    let mut reply = Vec::new();
    let exchanged = async {
        stream.writer.write_all(&line(request)?).await?;
        // A canary says nothing unasked, so the buffer cannot swallow the start of another reply.
        anyhow::Ok(BufReader::new(&mut stream.reader).read_until(b'\n', &mut reply).await?)
    };
    tokio::time::timeout(PATIENCE, exchanged).await.context("the canary did not answer")??;
    decode(&reply)
}

fn line(request: &ProbeRequest) -> Result<Vec<u8>> {
    Ok([serde_json::to_vec(request)?, b"\n".to_vec()].concat())
}

/// The parser's own message is left out, as it may quote the value of a variable.
fn decode<T: DeserializeOwned>(reply: &[u8]) -> Result<T> {
    let reply: Option<Result<T, String>> = serde_json::from_slice(reply).ok();
    reply.context("the probe's reply is malformed")?.map_err(|error| anyhow!("{error:.200}"))
}

#[cfg(test)]
mod tests {
    use probe::inside::Inside;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_broken_reply_is_an_error_that_quotes_none_of_it(value in "sk-[a-z]{8}", tail: Vec<u8>) {
            let start = format!(r#"{{"Ok":{{"own":"{value}"#);
            for reply in [[start.as_bytes(), &tail].concat(), format!("{start}\"}}}}").into()] {
                let error = decode::<Inside>(&reply).unwrap_err();
                let message = format!("{error:#}");
                prop_assert!(!message.contains(&value));
            }
        }
    }
}
