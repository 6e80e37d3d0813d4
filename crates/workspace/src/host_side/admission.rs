//! Picks from the other side's changes those to compare with the host's files.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::Result;

use super::Host;
use crate::baseline::Side;
use crate::choice::Choice;
use crate::folder::Folder;
use crate::incoming::Incoming;
use crate::listing::{Listing, is_index};
use crate::scope::{ENVIRONMENT_MARK, Scope};
use crate::spool::Spool;
use crate::survey::{Reach, Survey};

/// The other side's changes, on their way to being applied.
pub(crate) struct Fetched {
    pub(crate) incoming: Incoming,
    pub(crate) spool: Spool,
    /// What has been dealt with once this is applied. Work in a repository never is, or the host's
    /// next commit would be written over it.
    pub(crate) touched: BTreeSet<String>,
    /// The repositories with such work, each with a number that changes when they do.
    pub(crate) repositories: BTreeMap<String, i64>,
    pub(crate) survey: Survey,
    pub(crate) sandbox: Arc<Listing>,
}

impl Host {
    /// Picks from the sandbox's changes, whose files may take `room` bytes. They are still to be fetched.
    pub(crate) fn admit(
        &mut self,
        sandbox: Arc<Listing>,
        choice: &Choice,
        reach: Reach,
        room: u64,
    ) -> Result<Fetched> {
        choice
            .require(|path| sandbox.get(path).is_some() || self.baseline.content(path).is_some())?;
        let survey = self.survey_against(&sandbox, reach, |scope| {
            let is_ignored = |it: &&String| scope.leaves_out(it, sandbox.is_folder(it)).is_some();
            choice.0.iter().filter(is_ignored).cloned().collect()
        })?;
        let mut touched = self.baseline.touched(Side::Sandbox, &sandbox);
        touched.retain(|path| choice.covers(path));
        let (mut touched, ignored) = self.sift(Side::Sandbox, touched, &sandbox, &survey.scope);

        let guard = self.guard(&survey, &sandbox, touched.iter().any(|it| sandbox.is_link(it)));
        let mut incoming = Incoming::admit(&touched, &sandbox, &guard, room);
        incoming.hold_for_review(&sandbox, &guard, &Folder::open(&self.root)?, choice);
        ignored.iter().for_each(|path| incoming.problems.ignore(path));
        let mut repositories: BTreeMap<String, i64> = BTreeMap::new();
        touched.retain(|path| {
            let Some(part) = guard.repository_of(path) else { return true };
            incoming.problems.committed.extend(owner_of_object(path, &sandbox).map(String::from));
            let changed = sandbox.stamp(path).filter(|_| !is_index(path)).map_or(0, |it| it.2);
            let mark = repositories.entry(part.to_owned()).or_default();
            *mark = mark.wrapping_add(changed).wrapping_add((!is_index(path)).into());
            false
        });
        Ok(Fetched { incoming, spool: Spool::default(), touched, repositories, survey, sandbox })
    }

    /// For paths whose contents are at hand, and that no rule bars. With a choice, those that it does not
    /// name may still be held.
    pub(crate) fn accept(
        &mut self,
        paths: BTreeSet<String>,
        sandbox: Listing,
        spool: Spool,
        choice: Option<&Choice>,
    ) -> Result<Fetched> {
        let survey = self.survey_against(&sandbox, Reach::Towards(&paths), |scope| {
            let parts = paths
                .iter()
                .filter_map(|it| scope.leaves_out(it, true).or(scope.leaves_out(it, false)));
            parts.map(String::from).collect()
        })?;
        let incoming = Incoming { admitted: Vec::from_iter(paths), ..Incoming::default() };
        let (touched, repositories) = Default::default();
        let mut fetched =
            Fetched { incoming, spool, touched, repositories, survey, sandbox: sandbox.into() };
        if let Some(choice) = choice {
            let guard = self.guard(&fetched.survey, &fetched.sandbox, false);
            let folder = Folder::open(&self.root)?;
            fetched.incoming.hold_for_review(&fetched.sandbox, &guard, &folder, choice);
            self.review(&mut fetched, choice)?;
        }
        Ok(fetched)
    }

    /// The part of [`admit`](Self::admit) that needs the files' contents.
    pub(crate) fn review(&mut self, fetched: &mut Fetched, choice: &Choice) -> Result<()> {
        fetched.incoming.hold_unveiling(&fetched.spool, &fetched.survey, choice, &mut self.cache);
        fetched.incoming.put_logins_back(&mut fetched.spool, &self.baseline)
    }

    /// `exceptions` names the ignored paths that travel this once.
    fn survey_against(
        &mut self,
        sandbox: &Listing,
        reach: Reach,
        exceptions: impl FnOnce(&Scope) -> BTreeSet<String>,
    ) -> Result<Survey> {
        let mut survey = |include: Vec<String>| {
            let mut scope = Scope::new(include);
            let marked = sandbox.iter().filter_map(|(path, _)| path.rsplit_once('/'));
            marked
                .filter(|(_, name)| *name == ENVIRONMENT_MARK)
                .for_each(|(it, _)| scope.add_environment(it));
            Survey::of(&self.root, scope, reach, &mut self.cache)
        };
        let first = survey(self.include.clone())?;
        let exceptions = exceptions(&first.scope);
        if exceptions.is_empty() {
            return Ok(first);
        }
        survey(self.include.iter().cloned().chain(exceptions).collect())
    }
}

/// The git folder in which `path` is an object or a pack.
fn owner_of_object<'a>(path: &'a str, sandbox: &Listing) -> Option<&'a str> {
    let mut owners = path.match_indices("/objects/").map(|(at, _)| &path[..at]);
    owners.find(|it| sandbox.is_file(path) && sandbox.is_file(&format!("{it}/HEAD")))
}
