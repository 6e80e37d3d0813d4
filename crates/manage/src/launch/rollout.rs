//! Releases each service of a stack once its own dependencies are met, and says what did not come up.
//!
//! The start fails with a condition of `depends_on`, as under Compose, and where its URL would
//! never answer or nothing at all is up. Whatever else is wrong is a warning.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use futures_util::future::try_join_all;
use model::plan::PlannedService;
use model::spec::{Condition, ServiceName, Span};
use report::{Step, events, text};
use session_protocol::{Failure, Health, HealthState, Status};
use tokio::time::Instant;

use super::progress::{Phase, Progress, Verdict};
use super::readiness::{AnswerWatch, DEFAULT_WAIT, ENDING_PATIENCE, Readiness};
use super::supervision;
use crate::instance::ailments;

const NOT_UP: &str = "has not stayed up";
const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

pub(super) struct Rollout<'a> {
    readiness: &'a Readiness<'a>,
    /// If the user gave one, it bounds the whole.
    wait: Option<Span>,
    began: Instant,
    answers: AnswerWatch<'a>,
    /// In the plan's order.
    members: Vec<Member<'a>>,
    /// What is shown as being waited for.
    step: Option<(String, Step)>,
}

struct Member<'a> {
    service: &'a PlannedService,
    progress: Progress,
    /// By this command. What a repair finds running is waited for only by its dependants.
    released: Option<Instant>,
    /// The user has heard that others still wait for it.
    is_reported: bool,
}

impl<'a> Rollout<'a> {
    pub(super) async fn run(readiness: &'a Readiness<'a>, wait: Option<Span>) -> Result<()> {
        let plan = &readiness.launch.plan;
        let members = plan.services.iter().map(|service| {
            let ports = plan.ports.iter().filter(|port| port.service == service.name);
            let supervision = supervision::of(plan, service, |_| Vec::new());
            let progress = Progress::new(ports.map(|port| port.app).collect(), supervision);
            Member { service, progress, released: None, is_reported: false }
        });
        let (began, members) = (Instant::now(), members.collect());
        let answers = AnswerWatch::new(readiness.instance, readiness.asks);
        let mut rollout = Self { readiness, wait, began, answers, members, step: None };
        let mut pause = FIRST_PAUSE;
        while !rollout.advance().await? {
            tokio::time::sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
        rollout.step = None;
        rollout.conclude().await
    }

    /// Returns whether there is nothing more to wait for.
    async fn advance(&mut self) -> Result<bool> {
        self.answers.look().await;
        let now = Instant::now();
        let phases = try_join_all(self.members.iter().map(|it| self.look_at(it))).await?;
        for (index, phase) in phases.into_iter().enumerate() {
            let (since, is_late) = (self.members[index].released, self.is_late(index, now));
            self.members[index].progress.note(phase, now - since.unwrap_or(self.began), is_late);
        }

        let mut awaited = Vec::new();
        for index in 0..self.members.len() {
            if self.members[index].progress.is_held() {
                let unmet = self.unmet_conditions(index, now).await?;
                if unmet.is_empty() {
                    self.release(index).await?;
                }
                awaited.extend(unmet);
            }
        }
        for (index, Member { service, progress, released, .. }) in self.members.iter().enumerate() {
            let next =
                progress.awaited().filter(|_| released.is_some() && !self.is_late(index, now));
            awaited.extend(next.map(|next| format!("{} to {next}", service.name)));
        }
        self.show(&awaited);
        let is_early =
            |it: &Member| it.progress.is_held() || (it.released.is_some() && it.progress.is_new());
        Ok(awaited.is_empty() && !self.members.iter().any(is_early))
    }

    async fn look_at(&self, Member { service, progress, .. }: &Member<'_>) -> Result<Phase> {
        if let Phase::Ended(code) = progress.phase {
            return Ok(Phase::Ended(code));
        }
        let Some(session) = self.readiness.sessions.get(&service.name) else {
            return self.readiness.exit_code(service).await.map(Phase::Ended);
        };
        match session.status().await {
            Ok(status) if status.released => Ok(Phase::Running(status)),
            Ok(_) => Ok(Phase::Held),
            Err(error) => {
                let ended =
                    tokio::time::timeout(ENDING_PATIENCE, self.readiness.exit_code(service));
                let silent = |_| error.context(format!("{} does not answer", service.name));
                let code = ended.await.map_err(silent)??;
                if progress.is_held() {
                    return Err(self.readiness.explain(service, None).await?);
                }
                Ok(Phase::Ended(code))
            }
        }
    }

    /// What the service still waits for. Fails if that cannot come, or `--wait` is over.
    async fn unmet_conditions(&mut self, index: usize, now: Instant) -> Result<Vec<String>> {
        let mut unmet = Vec::new();
        let service = self.members[index].service;
        for (name, condition) in &service.depends_on {
            let other = self.position(name)?;
            let what = match condition {
                Condition::Started => "start",
                Condition::Healthy => "become healthy",
                Condition::Completed => "finish",
            };
            let (is_late, member) = (self.is_late(other, now), &self.members[other]);
            // In a repair, one that completed earlier has met all that was asked of it.
            let verdict = match self.readiness.sessions.get(name) {
                None if !member.progress.has_failed() => Verdict::Met,
                _ => member.progress.meets(*condition),
            };
            match (verdict, self.wait) {
                (Verdict::Met, _) => continue,
                // Its check may have failed for want of a host, and pass once that is allowed.
                (Verdict::Failed, _)
                    if self.answers.has_asked()
                        && !is_late
                        && member.progress.status().is_some() => {}
                (Verdict::Failed, _) => return self.fail(member, format!("did not {what}")).await,
                (Verdict::Pending, Some(wait)) if is_late && !member.progress.is_held() => {
                    return self.fail(member, format!("did not {what} within {wait}")).await;
                }
                (Verdict::Pending, None) if is_late && !member.is_reported => {
                    let problem =
                        format!("has yet to {what}, and {} goes on waiting", service.name);
                    self.warn(member, problem).await?;
                    self.members[other].is_reported = true;
                }
                (Verdict::Pending, _) => {}
            }
            unmet.push(format!("{name} to {what}"));
        }
        Ok(unmet)
    }

    async fn release(&mut self, index: usize) -> Result<()> {
        let Readiness { launch, values, sessions, .. } = self.readiness;
        let service = self.members[index].service;
        let session = sessions.get(&service.name).context("there is no way to a service")?;
        supervision::departures(&launch.plan, service).into_iter().for_each(events::warn);
        match session.release(values.release(launch, service)).await {
            Ok(capped) => capped.iter().for_each(|(limit, most)| {
                let name = &service.name;
                events::warn(format!(
                    "{name}: the ulimit {limit} is {most}, the most that it may have"
                ));
            }),
            Err(error) if error.is::<Failure>() => {
                let problem = error.context(format!("cannot start {}", service.name));
                return Err(self.readiness.explain(service, Some(problem)).await?);
            }
            // A job that ends at once may take its supervisor's answer along. The next look tells.
            Err(_) => {}
        }
        let member = &mut self.members[index];
        member.released = Some(Instant::now());
        let health = service.healthcheck.as_ref().map(|_| Health::default());
        let just_begun = Phase::Running(Status { health, ..Status::default() });
        member.progress.note(just_begun, Duration::ZERO, false);
        Ok(())
    }

    /// Fails if a published service has failed for good, or any has and nothing is up.
    async fn conclude(&self) -> Result<()> {
        let is_lost = !self.members.iter().any(|it| it.progress.is_up());
        let is_fatal = |it: &Progress| is_lost && it.has_failed() || it.has_left_its_ports();
        let cause = self.members.iter().find(|it| is_fatal(&it.progress));
        for member @ Member { service, progress, released, .. } in &self.members {
            if cause.is_some_and(|cause| cause.service.name == service.name) {
                continue;
            }
            if progress.has_failed() || (progress.status().is_some() && !progress.is_up()) {
                let problem = self.problem(member, NOT_UP.to_owned());
                self.readiness.warn(service, problem, cause.is_none()).await?;
            } else if let Some(port) =
                progress.awaited_port().filter(|_| progress.is_up() && released.is_some())
            {
                let wait = self.wait.unwrap_or(DEFAULT_WAIT);
                self.warn(member, format!("did not answer on port {port} within {wait}")).await?;
            } else {
                self.mention_gaps(member);
            }
        }
        match cause {
            Some(member) => self.fail(member, NOT_UP.to_owned()).await,
            None => Ok(()),
        }
    }

    /// For a service that is up, or has finished.
    fn mention_gaps(&self, Member { service, progress, .. }: &Member) {
        let (name, silent) = (&service.name, progress.silent_ports());
        if !silent.is_empty() {
            events::warn(format!("nothing listens on port {} of {name}", text::listed(silent)));
        }
        let Some(health) = progress.status().and_then(|it| it.health.as_ref()) else { return };
        match self.readiness.failed_check(health) {
            Some(failure) => events::warn(format!("the health check of {name} {failure}")),
            None if health.state == HealthState::Starting => events::note(format!(
                "note: the health check of {name} has yet to run; `manage status {}` will show it",
                self.readiness.instance.name
            )),
            None => {}
        }
    }

    async fn fail<T>(&self, member: &Member<'_>, words: String) -> Result<T> {
        Err(self.readiness.explain(member.service, Some(self.problem(member, words))).await?)
    }

    async fn warn(&self, member: &Member<'_>, words: String) -> Result<()> {
        self.readiness.warn(member.service, self.problem(member, words), true).await
    }

    /// `words` follow the service's name, and what its supervisor knows follows them.
    fn problem(&self, Member { service, progress, .. }: &Member, words: String) -> anyhow::Error {
        let restarts = progress.status().and_then(|it| it.restarts);
        let restarts = restarts.map(|it| format!(": {}", ailments::restarts(it)));
        let check =
            progress.status().and_then(|it| self.readiness.failed_check(it.health.as_ref()?));
        let check = check.map(|failure| format!(". Its health check {failure}"));
        anyhow!(
            "{} {words}{}{}",
            service.name,
            restarts.unwrap_or_default(),
            check.unwrap_or_default()
        )
    }

    /// Whether the service has had its time. By default each has its own, from its release.
    fn is_late(&self, index: usize, now: Instant) -> bool {
        let Member { progress, released, .. } = &self.members[index];
        let due = match self.wait {
            Some(wait) => self.began + wait.duration(),
            None if progress.is_held() => return false,
            None => released.unwrap_or(self.began) + DEFAULT_WAIT.duration(),
        };
        self.answers.has_passed(due, now)
    }

    fn position(&self, name: &ServiceName) -> Result<usize> {
        let found = self.members.iter().position(|it| it.service.name == *name);
        found.context("a dependency is missing")
    }

    fn show(&mut self, awaited: &[String]) {
        self.step.take_if(|(shown, _)| !awaited.contains(shown));
        if let Some(next) = awaited.first().filter(|_| self.step.is_none()) {
            self.step = Some((next.clone(), Step::begin(format!("Waiting for {next}"))));
        }
    }
}
