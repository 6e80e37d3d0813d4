//! Releases what was launched, and waits until it answers. A stack is left to `rollout`.

mod answers;

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use futures_util::future::join_all;
use model::plan::{Launch, PlannedService};
use model::spec::{ServiceName, Span};
use report::{Hint, Step, events, text};
use session::Session;
use session_protocol::Health;
use wire::layout::{EXIT_OUR_FAULT, RESTART_WORDS};

pub(super) use self::answers::AnswerWatch;
pub(crate) use self::answers::tell_of_waiting_hosts;
use super::diagnosis::Symptoms;
use super::values::LaunchValues;
use crate::instance::{ContainerEnd, Instance, ailments};

pub(super) const DEFAULT_WAIT: Span = Span::from_secs(60);
/// How long an app is watched, to catch one that fails at once.
pub(super) const SETTLE: Duration = Duration::from_millis(250);
pub(super) const ENDING_PATIENCE: Duration = Duration::from_secs(15);

pub(super) struct Readiness<'a> {
    pub(super) instance: &'a Instance,
    pub(super) launch: &'a Launch,
    pub(super) values: &'a LaunchValues,
    pub(super) is_repair: bool,
    /// Connections to unlisted hosts wait for an answer.
    pub(super) asks: bool,
    /// A service that has completed has none.
    pub(super) sessions: &'a BTreeMap<ServiceName, Session>,
}

impl Readiness<'_> {
    /// For a single app, which must answer on its port.
    pub(super) async fn release_and_wait(&self, patience: Span) -> Result<()> {
        let (service, mut awaited) = (&self.launch.plan.services[0], "start".to_owned());
        let bring_up = self.bring_up(service, &mut awaited);
        let outcome = tokio::select! {
            biased;
            () = self.failure_of(service) => None,
            outcome = bring_up => Some(Some(outcome)),
            () = AnswerWatch::new(self.instance, self.asks).outlast(patience.duration()) => Some(None),
        };
        let problem = match outcome {
            Some(Some(Ok(()))) => return Ok(()),
            Some(Some(Err(error))) => Some(error),
            Some(None) => Some(anyhow!("{} did not {awaited} within {patience}", service.name)),
            None => None,
        };
        Err(self.explain(service, problem).await?)
    }

    async fn bring_up(&self, service: &PlannedService, awaited: &mut String) -> Result<()> {
        let Some(session) = self.sessions.get(&service.name) else { return Ok(()) };
        let released = session.release(self.values.release(self.launch, service)).await;
        released.with_context(|| format!("cannot start {}", service.name))?;
        if let Some(port) = self.launch.plan.ports.first() {
            *awaited = format!("answer on port {}", port.app);
            let _step = Step::begin(format!("Waiting for {} on port {}", service.name, port.app));
            session.wait_port(port.app).await?;
        } else if !service.argv.is_empty() {
            tokio::time::sleep(SETTLE).await;
            // A busy engine reports an exit later than that.
            if session.status().await.is_err() {
                ensure!(self.exit_code(service).await? == 0, "{} has failed", service.name);
            }
        }
        Ok(())
    }

    pub(super) async fn exit_code(&self, service: &PlannedService) -> Result<i64> {
        self.instance.backend.wait(&self.instance.name, service.name.as_str()).await
    }

    /// Never returns unless it ends with an error.
    async fn failure_of(&self, service: &PlannedService) {
        if self.exit_code(service).await.unwrap_or(0) == 0 {
            std::future::pending().await
        }
    }

    /// The error for a service that failed: how it ended, its last output, and likely causes.
    pub(super) async fn explain(
        &self,
        service: &PlannedService,
        problem: Option<anyhow::Error>,
    ) -> Result<anyhow::Error> {
        self.examine(service, problem, self.is_repair).await
    }

    /// The same as a warning. `goes_on` says that the start will not fail for another reason.
    pub(super) async fn warn(
        &self,
        service: &PlannedService,
        problem: anyhow::Error,
        goes_on: bool,
    ) -> Result<()> {
        let explained = self.examine(service, Some(problem), goes_on || self.is_repair).await?;
        events::warn(report::error::describe(&explained));
        Ok(())
    }

    /// How the last check failed, if it did, and what it printed.
    pub(super) fn failed_check(&self, health: &Health) -> Option<String> {
        let check = health.last_check.as_ref().filter(|check| !check.has_passed())?;
        let output = ailments::check_output(&self.values.redact(&check.output));
        let quoted = quote(output.iter().map(String::as_str));
        let colon = if quoted.is_empty() { "" } else { ":" };
        Some(format!("{}{colon}{quoted}", ailments::check_failure(check)))
    }

    async fn examine(
        &self,
        service: &PlannedService,
        problem: Option<anyhow::Error>,
        stays_up: bool,
    ) -> Result<anyhow::Error> {
        let session = self.sessions.get(&service.name);
        let status = join_all(session.map(Session::status)).await.pop().and_then(Result::ok);
        let instance = self.instance.refresh().await?;
        let member = &mut instance.app(Some(&service.name))?.clone();
        if status.is_none() && member.running {
            // Its session ends a moment before the back end lists it as ended.
            if let Ok(code) = tokio::time::timeout(ENDING_PATIENCE, self.exit_code(service)).await {
                (member.running, member.exit_code) = (false, Some(code?));
            }
        }
        let ending = instance.end_of(member).await?;
        let output = text::without_colours(&instance.last_output(member).await?);
        let output = self.values.redact(&output);
        // Where the app ran and ended, that is the news, and not the wait that it cut short.
        let never_ran = member.exit_code == Some(EXIT_OUR_FAULT.into());
        let problem = match problem.filter(|_| member.running || never_ran) {
            Some(problem) => format!("{problem:#}"),
            None => format!("{} {ending}", service.name),
        };
        let symptoms = Symptoms {
            launch: self.launch,
            service,
            output: &output,
            out_of_memory: matches!(ending, ContainerEnd::OutOfMemory(_)),
            status,
            stays_up,
            denied: instance
                .describe()
                .await
                .map(|description| description.denied)
                .unwrap_or_default(),
        };
        let quoted = quote(less_reruns(&output));
        // The problem may end with a quotation of its own.
        let gap = if problem.contains('\n') { "\n" } else { ". " };
        let quoted =
            if quoted.is_empty() { quoted } else { format!("{gap}Its last output:{quoted}") };
        let error = anyhow!("{}{quoted}", self.values.redact(&problem));
        Ok(symptoms.hints().into_iter().fold(error, Hint::hint))
    }
}

fn quote<'a>(lines: impl IntoIterator<Item = &'a str>) -> String {
    lines.into_iter().map(|line| format!("\n  | {line:.400}")).collect()
}

/// An app that is restarted says the same each time, so of such lines only the last is kept.
fn less_reruns(output: &str) -> Vec<&str> {
    let lines = Vec::from_iter(output.lines());
    if !output.contains(RESTART_WORDS) {
        return lines;
    }
    let is_news = |&(index, line): &(usize, &&str)| {
        !line.contains(RESTART_WORDS) && !lines[index + 1..].contains(line)
    };
    lines.iter().enumerate().filter(is_news).map(|(_, line)| *line).collect()
}
