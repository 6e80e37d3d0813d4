//! Which of the host's refs get the sandbox's commits.
//!
//! `HEAD` goes to the branch `paddock/NAME`. All else lies below `refs/paddock/NAME`, whose `head`
//! always has the last `HEAD`, and so tells the sandbox's commits from those of the user.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use anyhow::{Result, ensure};

use super::survey::Survey;
use super::touch::Touch;
use crate::branches::{Branch, abbreviated, git_command};
use crate::git::refs::{RefMove, short_name};
use crate::git::runner::Git;
use crate::tree::listing::is_within;

const MAX_ARRIVALS: usize = 100;
const MAX_LABEL: usize = 200;

pub(super) struct Landing {
    pub(super) moves: Vec<RefMove>,
    pub(super) arrivals: Vec<Arrival>,
    /// Why the branch stays where it is, although the sandbox's `HEAD` has moved.
    pub(super) refusal: Option<(String, String)>,
    /// The paths that merging the sandbox's `HEAD` would change.
    pub(super) unmerged: BTreeSet<String>,
    pub(super) stashes: Vec<String>,
    /// The sandbox's `HEAD`, if that holds work for the user to take.
    pub(super) landed: Option<String>,
    /// The host's refs, as they will be.
    refs: BTreeMap<String, String>,
    base: String,
}

/// A ref that moves.
pub(super) struct Arrival {
    pub(super) report: Branch,
    pub(super) tip: String,
    /// The commits whose history is not listed with it.
    pub(super) known: Vec<String>,
    /// The commit from which a merge would bring its changes.
    pub(super) since: Option<String>,
    pub(super) touches: Vec<Touch>,
}

impl Arrival {
    fn new(report: Branch, tip: &str, known: Vec<String>, since: Option<String>) -> Self {
        Self { report, tip: tip.to_owned(), known, since, touches: Vec::new() }
    }
}

impl Landing {
    /// `landed` has the sandbox's `HEAD` at earlier pulls.
    pub(super) async fn plan(survey: &Survey, name: &str, landed: &[String]) -> Result<Self> {
        let (git, head) = (&survey.git, survey.host_commit());
        let refs = git.refs(&["refs/heads/paddock", "refs/paddock"]).await?;
        let (moves, arrivals, refusal, unmerged, stashes) = Default::default();
        let base = format!("refs/paddock/{name}");
        let mut this =
            Self { moves, arrivals, refusal, unmerged, stashes, landed: None, refs, base };
        let own = survey.own_commits(name).await?;
        let branch = format!("refs/heads/paddock/{name}");

        if let Some(tip) = &survey.tip {
            let taken = survey.taken(landed).await?;
            let is_taken = taken.as_ref() == Some(tip);
            let is_work = !is_taken
                && !git.is_ancestor(tip, head).await?
                && (own.contains(tip)
                    || !git.was_at(tip, survey.sandbox.head.branch.as_deref()).await?);
            if is_work {
                let since = taken.clone().or(git.merge_base(tip, head).await?);
                this.unmerged = survey.changed_since(since.as_deref(), &survey.sandbox).await?;
                this.landed = Some(tip.clone());
                this.land_head(survey, &branch, tip, taken, since).await?;
            } else if let Some(old) = this.refs.get(&branch).filter(|it| landed.contains(it))
                && !is_taken
                && own.contains(old)
                && !git.has_changes_of(old, head).await?
            {
                // The sandbox has given up the work that the branch still offers.
                this.land_head(survey, &branch, tip, None, Some(tip.clone())).await?;
            }
        }

        let mut covered = Vec::from_iter(survey.tip.iter().cloned().chain(head.map(String::from)));
        // A sandbox may have any number of refs, so git runs only for those that bring something.
        let others = Vec::from_iter(survey.other_tips.iter().filter(|it| own.contains(&it.commit)));
        let tips = BTreeSet::from_iter(others.iter().map(|it| it.commit.as_str()));
        let mut further = beyond(survey, &tips, &covered).await?;
        for other in others {
            let (tip, short) = (&other.commit, abbreviated(&other.commit));
            this.stashes.extend(other.is_stash.then(|| tip.clone()));
            ensure!(this.stashes.len() <= MAX_ARRIVALS, "over {MAX_ARRIVALS} stashes are new");
            if !further.contains(tip) {
                continue;
            }
            let kind = if other.is_stash { "stashes" } else { "commits" };
            let mut target = format!("{}/{kind}/{short}", this.base);
            if let Some(label) = other.label.as_ref().filter(|it| it.len() <= MAX_LABEL) {
                let named = format!("{}/{label}", this.base);
                let is_labelled = ["branches/", "tags/"].iter().any(|it| label.starts_with(it));
                let is_valid = git.ask(&["check-ref-format", &named]).await?.is_some();
                if is_labelled && is_valid && this.obstacle(&named).is_none() {
                    target = named;
                }
            }
            if this.refs.get(&target) != Some(tip) {
                let earlier = this.set(survey, &target, tip).await?;
                let report = Branch { earlier, ..report(survey, &target, tip) };
                let (known, since) = (covered.clone(), git.merge_base(tip, head).await?);
                this.arrivals.push(Arrival::new(report, tip, known, since));
            }
            covered.push(tip.clone());
            ensure!(covered.len() <= MAX_ARRIVALS, "over {MAX_ARRIVALS} refs have new commits");
            further = beyond(survey, &tips, &covered).await?;
        }
        Ok(this)
    }

    async fn land_head(
        &mut self,
        survey: &Survey,
        branch: &str,
        tip: &str,
        taken: Option<String>,
        since: Option<String>,
    ) -> Result<()> {
        let (git, own_ref) = (&survey.git, format!("{}/head", self.base));
        let old = self.refs.get(branch).cloned();
        let is_users = match &old {
            Some(old) => self.has_users_commits(survey, old, tip).await?,
            None => false,
        };
        let mut earlier = self.set(survey, &own_ref, tip).await?;
        let old = old.as_deref();
        if old == Some(tip)
            || is_users
                && (git.is_ancestor(tip, old).await? || git.has_changes_of(tip, old).await?)
        {
            return Ok(());
        }
        let why = match self.obstacle(branch) {
            Some(other) => Some(format!("the branch {} is in its way", short_name(other))),
            None if is_users => Some("it has commits of yours".to_owned()),
            None => git.is_checked_out(branch).await?.then(|| "it is checked out".to_owned()),
        };
        let target = if why.is_some() { own_ref.as_str() } else { branch };
        earlier = self.set(survey, target, tip).await?.or(earlier);
        let name = short_name(target);
        let why = why.map(|why| format!("not moved, since {why}; the commits are on {name}"));
        self.refusal = why.map(|why| (short_name(branch).to_owned(), why));

        let words = match &taken {
            Some(taken) => format!("cherry-pick {}..{name}", abbreviated(taken)),
            None => format!("merge {name}"),
        };
        let command = self.landed.as_ref().map(|_| git_command(&survey.place.folder, &words));
        let report = Branch { earlier, command, ..report(survey, target, tip) };
        let known = taken.into_iter().chain(survey.host_commit().map(String::from)).collect();
        self.arrivals.push(Arrival::new(report, tip, known, since));
        Ok(())
    }

    /// Whether the branch at `old` has commits that did not come from here, and that neither side's
    /// `HEAD` has.
    async fn has_users_commits(&self, survey: &Survey, old: &str, tip: &str) -> Result<bool> {
        let pulled = format!("--glob={}/*", self.base);
        let heads = [tip].into_iter().chain(survey.host_commit());
        let range = Vec::from_iter(heads.map(|it| format!("^{it}")));
        Ok(!survey.git.walk(&range, &["--max-count=1", old, "--not", &pulled]).await?.is_empty())
    }

    /// Returns the ref that keeps its former tip, if that needs one.
    async fn set(&mut self, survey: &Survey, name: &str, tip: &str) -> Result<Option<String>> {
        let Some(old) = self.assign(name, tip) else { return Ok(None) };
        for holder in [Some(tip), survey.host_commit()] {
            if survey.git.is_ancestor(&old, holder).await? {
                return Ok(None);
            }
        }
        let keeper = format!("{}/earlier/{old}", self.base);
        self.assign(&keeper, &old);
        Ok(Some(short_name(&keeper).to_owned()))
    }

    /// Returns what it pointed at.
    fn assign(&mut self, name: &str, tip: &str) -> Option<String> {
        let old = self.refs.insert(name.to_owned(), tip.to_owned());
        if old.as_deref() != Some(tip) {
            let (name, new) = (name.to_owned(), Some(tip.to_owned()));
            self.moves.push(RefMove { name, old: old.clone(), new });
        }
        old
    }

    /// To git a ref is like a file, so none can lie below another.
    fn obstacle(&self, name: &str) -> Option<&str> {
        let mut others = self.refs.keys().map(String::as_str).filter(|it| *it != name);
        others.find(|it| is_within(it, name) || is_within(name, it))
    }
}

/// The commits in the history of `tips` that are not in that of `covered`.
async fn beyond(
    survey: &Survey,
    tips: &BTreeSet<&str>,
    covered: &[String],
) -> Result<HashSet<String>> {
    let covered = covered.iter().map(|it| format!("^{it}"));
    let range = Vec::from_iter(tips.iter().map(ToString::to_string).chain(covered));
    Ok(survey.git.walk(&range, &[]).await?.into_iter().collect())
}

fn report(survey: &Survey, name: &str, tip: &str) -> Branch {
    let (repository, name) = (survey.place.folder.clone(), short_name(name).to_owned());
    Branch { repository, name, tip: Some(tip.to_owned()), ..Branch::default() }
}
