//! `push`, and each `start`: the host's commits and edits go in, and the sandbox's work stays.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use report::error;
use session::Paused;

use super::following::Course;
use super::places::{Place, Sides};
use super::survey::Survey;
use super::unsent::{leave_to_a_merge, make_way, make_way_for_commits};
use super::{Exchange, settle, transport};
use crate::branches::SentCommits;
use crate::changes::Changes;
use crate::git::runner::NoGit;
use crate::host_side::GitShare;
use crate::mirror;
use crate::pushed::Pushed;
use crate::tree::baseline::TransferSide;
use crate::tree::listing::{is_in_git, is_within};

/// For a git command of the agent's to end.
const LOCK_ATTEMPTS: usize = 20;
const LOCK_PAUSE: Duration = Duration::from_millis(100);

/// What will be done for one repository.
struct RepositoryPush {
    survey: Survey,
    report: Option<SentCommits>,
    /// Whether its files go in with the rest, as long as the sandbox has made no use of it.
    is_copied: bool,
    follows: bool,
}

impl Exchange<'_> {
    /// For a sandbox whose programs run. They stand still meanwhile, or a write between the
    /// look at a file and its replacement would be lost.
    pub(crate) async fn push_running(self) -> Result<Pushed> {
        let _paused = self.pause_outside_git().await?;
        self.push().await
    }

    pub(crate) async fn push(mut self) -> Result<Pushed> {
        let mut pushed = match self.mirror.is_fresh() {
            true => Pushed { files: self.mirror.send_files(self.session).await?, commits: vec![] },
            false => self.push_changes().await?,
        };
        if let Err(why) = self.hide_masked_from_git().await {
            let why = error::describe(&why).replace('\n', "; ");
            pushed.files.skip(".git", format!("git inside takes masked files for changes: {why}"));
        }
        Ok(pushed)
    }

    async fn push_changes(&mut self) -> Result<Pushed> {
        let mut pushed = Pushed::default();
        let sandbox = Arc::new(mirror::list(self.session).await?);
        let sides = self.mirror.blocking(|host| Sides::of(host, sandbox)).await?;
        self.memory.forget_superseded(&self.mirror.host().baseline);
        let surveys = self.survey_all(&sides, &mut pushed).await;
        settle::settle_alike(self.mirror, self.session, &sides).await?;
        let repositories = self.plan_push(surveys, &sides, &mut pushed).await;
        settle::save_pulled(self.mirror, self.session, &sides, self.memory, &mut pushed.files)
            .await?;

        // The files go first: after a kill they are found alike, and the next push moves the branch.
        let sent = self.mirror.send_files(self.session).await;
        let share = std::mem::take(&mut self.mirror.host().git_share);
        let Changes { created, changed, deleted, mut conflicts, .. } = sent?;
        // A folder that the host has removed stays for what the sandbox has in it.
        let is_spared =
            |it: &str| sides.sandbox.is_folder(it) && sides.scan.listing.get(it).is_none();
        conflicts.retain(|path| !share.own_repositories.contains(path) && !is_spared(path));
        pushed.files = Changes { created, changed, deleted, conflicts, ..pushed.files };
        for repository in repositories {
            let git_folder = repository.survey.place.git_folder.clone();
            match self.finish(repository, &pushed.files.conflicts).await {
                Ok(report) => pushed.commits.extend(report),
                Err(why) => pushed.fail(&git_folder, &why),
            }
        }
        self.memory.forget_superseded(&self.mirror.host().baseline);
        Ok(pushed)
    }

    async fn pause_outside_git(&self) -> Result<Paused> {
        for _ in 0..LOCK_ATTEMPTS {
            let paused = self.session.pause().await?;
            let files = mirror::list(self.session).await?;
            if !files.iter().any(|(path, _)| is_in_git(path) && path.ends_with(".lock")) {
                return Ok(paused);
            }
            drop(paused);
            tokio::time::sleep(LOCK_PAUSE).await;
        }
        self.session.pause().await
    }

    /// Those that git must be asked about. With no git, all is copied as files.
    async fn survey_all(&mut self, sides: &Sides, pushed: &mut Pushed) -> Vec<Survey> {
        let on_host = self.mirror.host().baseline.touched(TransferSide::Host, &sides.scan.listing);
        let is_news = |path: &String| is_in_git(path) || sides.travels(path);
        let mut places = if on_host.iter().any(is_news) { sides.places() } else { Vec::new() };
        places.retain(|place: &Place| {
            let inside = sides.touched_in(&place.folder);
            let mut inside = inside.chain(sides.touched_in(place.outer_git_folder()));
            sides.has_git_work(&place.git_folder)
                || self.memory.is_apart(&place.folder)
                || on_host.iter().any(|it| is_within(it, &place.git_folder)) && inside.any(is_news)
        });
        let mut surveys = Vec::new();
        for place in places {
            let git_folder = place.git_folder.clone();
            match async { Survey::of(place, sides, self.git.get().await?).await }.await {
                Ok(survey) => surveys.push(survey),
                Err(why) if why.is::<NoGit>() => {}
                Err(why) => pushed.fail(&git_folder, &why),
            }
        }
        for survey in &surveys {
            let (baseline, memory) =
                (&mut self.mirror.host().baseline, self.memory.of(&survey.place.folder));
            for path in survey.catch_up(sides, &self.sandbox.mounts, baseline, memory) {
                make_way(&path, &sides.sandbox, baseline);
                memory.apart.remove(&path);
            }
        }
        surveys
    }

    async fn plan_push(
        &mut self,
        surveys: Vec<Survey>,
        sides: &Sides,
        pushed: &mut Pushed,
    ) -> Vec<RepositoryPush> {
        let (mut share, mut overlaps) = (GitShare::default(), Vec::new());
        for survey in &surveys {
            let overlap = survey.overlap(sides, self.mirror).await;
            let (place, outer) = (&survey.place, survey.place.outer_git_folder());
            let has_staged = sides.touched.contains(&place.git_file("index"))
                && !survey.sandbox.status.staged.is_empty();
            if sides.has_git_work(outer) || has_staged || !matches!(overlap, Ok(None)) {
                share.own_repositories.insert(outer.to_owned());
            }
            overlaps.push(overlap);
        }
        let mut repositories = Vec::new();
        for (survey, overlap) in surveys.into_iter().zip(overlaps) {
            let git_folder = survey.place.git_folder.clone();
            let is_copied = !share.own_repositories.contains(survey.place.outer_git_folder());
            let planned = async {
                let (overlap, landed) = (overlap?, &self.memory.of(&survey.place.folder).landed);
                let course = match is_copied {
                    true => Course::Follow,
                    false => {
                        survey.course(sides, overlap.as_deref(), &self.sandbox.name, landed).await?
                    }
                };
                let report = survey.sent_commits(&course).await?;
                if let Some(report) = report.as_ref().filter(|_| !is_copied) {
                    transport::send(&survey.git, &survey.inside, &report.tip).await?;
                }
                anyhow::Ok((matches!(course, Course::Follow), report, survey.unsent().await?))
            };
            let planned = planned.await.inspect_err(|why| pushed.fail(&git_folder, why));
            let (follows, report, unsent) = planned.unwrap_or_default();
            let baseline = &mut self.mirror.host().baseline;
            if follows {
                make_way_for_commits(&survey, sides, baseline);
            } else {
                let waiting = leave_to_a_merge((&survey, sides), &unsent, baseline, &mut share);
                waiting.into_iter().for_each(|(path, why)| pushed.files.skip(&path, why));
            }
            repositories.push(RepositoryPush { survey, report, is_copied, follows });
        }
        self.mirror.host().git_share = share;
        repositories
    }

    async fn finish(
        &mut self,
        RepositoryPush { survey, mut report, is_copied, follows }: RepositoryPush,
        conflicts: &BTreeSet<String>,
    ) -> Result<Option<SentCommits>> {
        if let Some(report) = report.as_mut().filter(|_| follows && !is_copied) {
            let is_committed =
                |kept: &&String| survey.differing.iter().any(|it| is_within(it, kept));
            if let Some(path) = conflicts.iter().find(is_committed) {
                bail!("the sandbox's own {path} is in their way");
            }
            report.earlier = survey.follow(&report.tip).await?;
        }
        if follows {
            let apart = &mut self.memory.of(&survey.place.folder).apart;
            apart.retain(|path| !survey.differing.contains(path));
        }
        Ok(report)
    }
}
