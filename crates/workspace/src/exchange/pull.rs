//! `pull`: the commits to their refs, and the uncommitted work to the working tree.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use anyhow::{Error, Result, ensure};
use report::error;

use super::Exchange;
use super::landing::Landing;
use super::places::{Place, Sides};
use super::survey::Survey;
use super::uncommitted::Uncommitted;
use crate::changes::Changes;
use crate::git::runner::NoGit;
use crate::guard::Protection;
use crate::host_side::{GitShare, HostSide, PendingChanges};
use crate::mirror;
use crate::receive::diff::{self, Detail};
use crate::receive::plan::ApplyPlan;
use crate::review::files::{Holds, Lister};
use crate::review::{Budget, Outdated, Review, Tips};
use crate::store::{MovedRef, RecordKind};
use crate::tree::baseline::TransferSide;
use crate::tree::folder::HostFolder;
use crate::tree::listing::{TreeListing, is_in_git, is_index};
use crate::tree::selection::Selection;

const UNKNOWN: &str = "it may be part of the commits that did not come";

/// What will be done for one repository.
struct RepositoryPull {
    survey: Survey,
    landing: Landing,
    uncommitted: Uncommitted,
    /// The paths of its withdrawals.
    withdrawn: HashSet<String>,
}

/// All that git has to say in one pull.
#[derive(Default)]
struct GitPull {
    repositories: Vec<RepositoryPull>,
    /// The git folders that were dealt with, for better or worse.
    folders: Vec<String>,
    failures: BTreeMap<String, String>,
}

impl Exchange<'_> {
    /// With the digest of a review, it changes nothing unless the work is still what that showed.
    pub(crate) async fn pull(
        mut self,
        selection: Selection,
        reviewed: Option<&str>,
    ) -> Result<Changes> {
        let is_for_a_held_file = reviewed.is_some() && !selection.0.is_empty();
        let (mut git, pending) = self.prepare_pull(selection).await?;
        if is_for_a_held_file {
            // Commits that have landed are no longer in a review, and these may not have been read yet.
            git.repositories.clear();
        }
        let before = {
            let baseline = &self.mirror.host().baseline;
            let admitted = pending.incoming.admitted.iter();
            Vec::from_iter(admitted.map(|path| (path.clone(), baseline.content(path).cloned())))
        };
        git.share_withdrawals(&mut self.mirror.host().git_share);
        let (mut plan, folder) = self.mirror.blocking(|host| host.plan_to_apply(pending)).await?;
        ensure!(reviewed.is_none_or(|it| it == git.tips().digest_of_plan(&plan)), Outdated);
        for mut repository in std::mem::take(&mut git.repositories) {
            if let Err(why) = self.land(&mut repository).await {
                git.fail(&repository.survey.place.git_folder, &why);
                // No branch has these files.
                let kept = &repository.withdrawn;
                plan.steps.retain(|path, step| !(step.is_withdrawal && kept.contains(path)));
            } else {
                git.repositories.push(repository);
            }
        }
        let apply =
            move |host: &mut HostSide| Ok(host.carry_out(plan, &folder, RecordKind::Transfer));
        let mut changes = self.mirror.blocking(apply).await?;
        {
            let host = &mut *self.mirror.host();
            host.git_share = GitShare::default();
            let applied = [&changes.created, &changes.changed, &changes.deleted];
            for (path, old) in before {
                if applied.iter().any(|paths| paths.contains(&path)) {
                    self.memory.add_pulled(&path, old, host.baseline.content(&path).cloned());
                }
            }
            self.memory.forget_superseded(&host.baseline);
        }
        git.report(&mut changes);
        if !changes.committed.is_empty() {
            let session = self.git.get().await;
            self.mirror.save_commits_by(session.as_ref(), &mut changes).await;
        }
        Ok(changes)
    }

    /// Changes nothing. Calls `show` with what there is to say of each branch and each file.
    pub(crate) async fn preview(
        mut self,
        selection: Selection,
        detail: Detail,
        mut show: impl FnMut(&str) -> Result<()>,
    ) -> Result<Changes> {
        let (mut git, pending) = self.prepare_pull(selection).await?;
        for RepositoryPull { survey, landing, .. } in &git.repositories {
            for arrival in &landing.arrivals {
                show(&arrival.show(survey, detail).await?)?;
            }
        }
        let (plan, folder) = self.plan_only(&mut git, pending).await?;
        diff::show_each(&plan, &folder, detail, show)?;
        let mut changes = plan.forecast();
        git.report(&mut changes);
        Ok(changes)
    }

    /// The same as data, with the files that would stay behind.
    pub(crate) async fn review(mut self) -> Result<Review> {
        let (mut git, pending) = self.prepare_pull(Selection::default()).await?;
        let (tips, holds) = (git.tips(), Holds::of(&pending.incoming));
        let guard = self.mirror.host().guard(&pending.scan, &pending.sandbox, false);
        let (plan, folder) = self.plan_only(&mut git, pending).await?;
        let files = tokio::task::spawn_blocking(move || {
            let (digest, mut budget) = (tips.digest_of_plan(&plan), Budget::new());
            let files = Lister { plan, folder, guard, holds }.list(&mut budget);
            (digest, files, budget)
        });
        let (digest, (files, mut changes), mut budget) = files.await?;
        let mut branches = Vec::new();
        for RepositoryPull { survey, landing, .. } in &git.repositories {
            for arrival in &landing.arrivals {
                branches.push(arrival.for_review(survey, &mut budget).await?);
            }
        }
        git.report(&mut changes);
        Ok(Review::new(digest, branches, files, &changes))
    }

    async fn plan_only(
        &self,
        git: &mut GitPull,
        pending: PendingChanges,
    ) -> Result<(ApplyPlan, HostFolder)> {
        git.share_withdrawals(&mut self.mirror.host().git_share);
        let plan = self.mirror.blocking(|host| {
            let folder = HostFolder::open(&host.root)?;
            Ok((host.plan(pending, &folder)?, folder))
        });
        plan.await
    }

    async fn prepare_pull(&mut self, selection: Selection) -> Result<(GitPull, PendingChanges)> {
        let sandbox = Arc::new(mirror::list(self.session).await?);
        let (mut git, mut share) = (GitPull::default(), GitShare::default());
        self.memory.forget_superseded(&self.mirror.host().baseline);
        if self.may_have_commits(&sandbox) {
            let listing = sandbox.clone();
            let sides = self.mirror.blocking(|host| Sides::of(host, listing)).await?;
            for place in sides.places() {
                if sides.has_git_work(&place.git_folder) || self.memory.is_apart(&place.folder) {
                    self.add_repository(place, &sides, &selection, &mut git, &mut share).await;
                }
            }
        }
        self.mirror.host().git_share = share;
        Ok((git, self.mirror.fetch(self.session, sandbox, selection).await?))
    }

    fn may_have_commits(&self, sandbox: &TreeListing) -> bool {
        let touched = self.mirror.host().baseline.touched(TransferSide::Sandbox, sandbox);
        touched.iter().any(|path| is_in_git(path) && !is_index(path))
            || self.memory.repositories.values().any(|it| !it.apart.is_empty())
    }

    async fn add_repository(
        &mut self,
        place: Place,
        sides: &Sides,
        selection: &Selection,
        git: &mut GitPull,
        share: &mut GitShare,
    ) {
        let (folder, git_folder) = (place.folder.clone(), place.git_folder.clone());
        let large_files = place.git_file("lfs/objects");
        match self.plan_repository(place, sides, selection).await {
            Ok(repository) => {
                let RepositoryPull { survey, landing, uncommitted, .. } = &repository;
                uncommitted.divide((survey, sides), landing, selection, share);
                let (baseline, memory) =
                    (&mut self.mirror.host().baseline, self.memory.of(&folder));
                for path in survey.catch_up(sides, &self.sandbox.mounts, baseline, memory) {
                    share.leave_alone(&path, &sides.sandbox);
                }
                let is_new =
                    |it: &String| sides.sandbox.is_file(it) && sides.scan.listing.get(it).is_none();
                if sides.touched_in(&large_files).any(is_new) {
                    let why = "the commits have only pointers to these; `manage cp` copies them";
                    git.failures.insert(large_files, why.to_owned());
                }
                git.repositories.push(repository);
            }
            // The work then comes as files, and the commits are saved or reported as any others.
            Err(why) if why.is::<NoGit>() => return,
            Err(why) => {
                git.fail(&git_folder, &why);
                let unasked = sides.touched_in(&folder).filter(|_| selection.0.is_empty());
                share.waiting.extend(unasked.map(|path| (path.clone(), UNKNOWN)));
            }
        }
        git.folders.push(git_folder);
    }

    async fn plan_repository(
        &mut self,
        place: Place,
        sides: &Sides,
        selection: &Selection,
    ) -> Result<RepositoryPull> {
        let survey = Survey::of(place, sides, self.git.get().await?).await?;
        let landed = &self.memory.of(&survey.place.folder).landed;
        let mut landing = Landing::plan(&survey, &self.sandbox.name, landed).await?;
        for arrival in &mut landing.arrivals {
            arrival.review((&survey, sides), self.mirror, &self.sandbox.placeholders).await?;
        }
        let uncommitted =
            Uncommitted::plan((&survey, sides), &landing, self.memory, selection).await?;
        let withdrawn = uncommitted.withdrawals.iter().map(|it| it.path.clone()).collect();
        Ok(RepositoryPull { survey, landing, uncommitted, withdrawn })
    }

    async fn land(&mut self, repository: &mut RepositoryPull) -> Result<()> {
        let RepositoryPull { survey, landing, .. } = repository;
        if !landing.moves.is_empty() {
            survey.git.keep_objects().await?;
            survey.git.move_refs(&landing.moves, "manage pull").await?;
        }
        let folder = &survey.place.folder;
        landing.landed.iter().for_each(|tip| self.memory.of(folder).add_landed(tip));
        let share = &mut self.mirror.host().git_share;
        let moves = landing.moves.drain(..);
        share.moved_refs.extend(moves.map(|step| MovedRef { repository: folder.clone(), step }));
        Ok(())
    }
}

impl GitPull {
    fn tips(&self) -> Tips {
        let all = self.repositories.iter();
        Tips::of(all.map(|it| (it.survey.place.folder.as_str(), &it.landing.moves[..])))
    }

    fn share_withdrawals(&mut self, share: &mut GitShare) {
        for RepositoryPull { uncommitted, .. } in &mut self.repositories {
            share.withdrawals.append(&mut uncommitted.withdrawals);
        }
    }

    fn fail(&mut self, git_folder: &str, why: &Error) {
        let why = error::describe(why).replace('\n', "; ");
        self.failures.insert(git_folder.to_owned(), format!("its commits did not come: {why}"));
    }

    fn report(self, changes: &mut Changes) {
        changes.committed.retain(|it| !self.folders.contains(it));
        // With the commits here, what stays behind in `.git` is no news.
        let is_done = |path: &str| self.folders.iter().any(|it| it == path);
        changes.skipped.retain(|it| it.reason != Protection::Git.reason() || !is_done(&it.path));
        self.failures.iter().for_each(|(path, why)| changes.fail(path, why));
        for RepositoryPull { landing, mut uncommitted, .. } in self.repositories {
            landing.refusal.iter().for_each(|(branch, why)| changes.fail(branch, why));
            for mut branch in landing.arrivals.into_iter().map(|it| it.report) {
                if branch.command.is_some() {
                    branch.in_the_way = std::mem::take(&mut uncommitted.in_the_way);
                }
                changes.branches.push(branch);
            }
        }
    }
}
