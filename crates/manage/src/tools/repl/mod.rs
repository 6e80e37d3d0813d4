//! A Python session whose variables last from call to call.

mod displays;
mod interpreter;
mod printed;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use serde::Serialize;
use session::Session;
use tokio::time::{sleep, timeout};

use self::interpreter::{DriverAnswer, Interpreter, Reaction};
use self::printed::Printed;
use super::Tap;

/// How long interrupted code gets to stop, twice, before Python is killed.
const GRACE: Duration = Duration::from_secs(1);
/// How long it may take to reach an answer that waits behind output for a slow tap.
const CATCH_UP: Duration = Duration::from_millis(200);

/// A Python session, from [`Sandbox::repl`](crate::Sandbox::repl). Dropping it ends Python.
pub struct Repl {
    session: Session,
    interpreter: Option<Interpreter>,
    /// Kept until a result says so, as a dropped call has none.
    state_lost: bool,
}

/// What came of one piece of code. Each text is cut at 1 MiB, and the displays at 100 or 16 MiB.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Evaluation {
    pub stdout: String,
    pub stderr: String,
    /// The `repr` of a last expression, unless that was `None`.
    pub value: Option<String>,
    /// What the code showed, as a notebook would: each by media type, in base64 unless it is text.
    pub displays: Vec<BTreeMap<String, String>>,
    /// A traceback, or why Python ended.
    pub error: Option<String>,
    pub timed_out: bool,
    pub truncated: bool,
    /// Whether the variables of earlier calls are gone.
    pub state_lost: bool,
}

impl Repl {
    /// At the timeout the code is interrupted. If it does not stop, Python is killed, and the next
    /// call starts it anew. Dropping the call interrupts the code too.
    pub async fn run(&mut self, code: &str, timeout: Duration) -> Result<Evaluation> {
        self.run_tapped(code, timeout, None).await
    }

    pub(crate) async fn run_tapped(
        &mut self,
        code: &str,
        timeout: Duration,
        tap: Option<&Tap>,
    ) -> Result<Evaluation> {
        self.run_until(code, async move { sleep(timeout).await }, tap).await
    }

    pub(crate) fn new(session: Session) -> Self {
        Self { session, interpreter: None, state_lost: false }
    }

    /// `stop` is first polled once Python is ready, and takes the place of the timeout.
    pub(crate) async fn run_until(
        &mut self,
        code: &str,
        stop: impl Future<Output = ()>,
        tap: Option<&Tap>,
    ) -> Result<Evaluation> {
        self.settle().await?;
        let python = self.interpreter().await?;
        let mut printed = Printed::new(tap);
        let interrupter = python.interrupt_on_drop();
        let mut in_time = tokio::select! {
            outcome = python.ask(code, false, &mut printed) => Some(outcome?),
            () = stop => None,
        };
        printed.read_ahead();
        if in_time.is_none() && printed.is_waiting() {
            in_time = timeout(CATCH_UP, python.finish(&mut printed)).await.ok().transpose()?;
        }
        let timed_out = in_time.is_none();
        let outcome = match in_time {
            Some(outcome) => outcome,
            None => interrupt(python, &mut printed).await?,
        };
        interrupter.disarm();

        let answer = match outcome {
            Reaction::Answered(answer) => answer,
            Reaction::Lost(why) => {
                (self.interpreter, self.state_lost) = (None, true);
                let error = Some(format!("{why}, so its variables are lost"));
                DriverAnswer { error, ..DriverAnswer::default() }
            }
        };
        let printed = printed.flush().await;
        Ok(Evaluation {
            stdout: String::from_utf8_lossy(&printed.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&printed.stderr).into_owned(),
            value: answer.value,
            displays: answer.displays.kept,
            error: answer.error,
            timed_out,
            truncated: printed.truncated || answer.truncated || answer.displays.truncated,
            state_lost: std::mem::take(&mut self.state_lost),
        })
    }

    /// Whether Python's own prompt would run these lines, and not ask for more.
    pub(crate) async fn is_complete(&mut self, lines: &str) -> Result<bool> {
        self.interpreter().await?.is_complete(lines).await
    }

    /// Sees a dropped call to its end.
    async fn settle(&mut self) -> Result<()> {
        let Some(python) = self.interpreter.as_mut().filter(|it| it.is_busy()) else {
            return Ok(());
        };
        if let Reaction::Lost(_) = interrupt(python, &mut Printed::default()).await? {
            (self.interpreter, self.state_lost) = (None, true);
        }
        Ok(())
    }

    async fn interpreter(&mut self) -> Result<&mut Interpreter> {
        let python = match self.interpreter.take() {
            Some(python) => python,
            None => Interpreter::start(&self.session).await?,
        };
        Ok(self.interpreter.insert(python))
    }
}

/// The first signal can come before the code has begun, hence the second.
async fn interrupt(python: &mut Interpreter, printed: &mut Printed<'_>) -> Result<Reaction> {
    for _ in 0..2 {
        python.interrupt();
        if let Ok(outcome) = timeout(GRACE, python.finish(printed)).await {
            return outcome;
        }
    }
    Ok(Reaction::Lost("Python did not stop when interrupted and was killed".into()))
}
