//! Lists the commits that arrive, and flags each path that as a file would not have come back.

use std::collections::HashSet;

use anyhow::Result;

use super::landing::Arrival;
use super::places::Sides;
use super::survey::Survey;
use super::touch::{ABSENT, LINK, Touch, parse};
use crate::branches::{Commit, Flag};
use crate::git::graph::{SUBMODULE, ensure_bounded};
use crate::git::host_git::HostGit;
use crate::git::runner::{Git, as_text, object_id};
use crate::guard::{Guard, Protection};
use crate::mirror::Mirror;
use crate::receive::diff::{Detail, escaped};
use crate::receive::incoming::{A_LOGIN, IncomingChanges, LEADS_OUT, RUN_UNASKED, UNIGNORES};
use crate::scan::ignore_rules::RulesCache;
use crate::tree::buffer::FileBuffer;
use crate::tree::listing::{Node, TreeListing, last_name, parents};
use crate::tree::selection::Selection;

/// Of the links and ignore files, whose contents decide.
const MAX_READ: usize = 500;
/// Exit codes of `merge-tree`.
const CONFLICTS: i32 = 1;
const UNKNOWN_OPTION: i32 = 129;

impl Arrival {
    /// Fills in what it touches, and the report's commits and flags.
    pub(super) async fn review(
        &mut self,
        (survey, sides): (&Survey, &Sides),
        mirror: &Mirror,
        placeholders: &[String],
    ) -> Result<()> {
        let listed = self.log(survey, &["-z", "--format=%H %s"]).await?;
        let commits = listed.split('\0').filter_map(|it| it.split_once(' '));
        let commit =
            |(id, subject): (&str, &str)| Commit { id: id.into(), subject: subject.into() };
        self.report.commits = commits.map(commit).collect();

        let merge = self.trial_merge(survey).await?;
        let mut with_placeholder = HashSet::new();
        for placeholder in placeholders {
            let found = self.find_touches(survey, &merge, &[&format!("-S{placeholder}")]).await?;
            with_placeholder.extend(found.into_iter().map(|it| (it.commit, it.path)));
        }
        let mut touches = self.find_touches(survey, &merge, &[]).await?;
        let mut room = MAX_READ;
        for touch in &mut touches {
            if touch.mode == ABSENT {
                touch.content = Some(Vec::new());
            } else if (touch.mode == LINK || is_ignore_file(&touch.path)) && room > 0 {
                room -= 1;
                let found = survey.git.attempt(&["cat-file", "blob", &touch.blob], b"").await?;
                touch.content =
                    Some(found.stdout).filter(|it| found.code == 0 && it.len() < 1 << 20);
            }
        }

        let mut listing = TreeListing::default();
        for part in touches.iter().flat_map(|it| parents(&it.path).chain([it.path.as_str()])) {
            listing.insert(part.to_owned(), Node::FOLDER);
        }
        let has_links = touches.iter().any(|it| it.mode == LINK);
        let guard = mirror.host().guard(&sides.scan, &listing, has_links);
        let mut flagged = HashSet::new();
        for touch in &touches {
            let key = (touch.commit.clone(), touch.path.clone());
            let placeholder = with_placeholder.contains(&key).then_some("a secret's placeholder");
            let Some(reason) = touch.objection(sides, &guard)?.or(placeholder) else { continue };
            // The tip comes once more, for the whole difference, and then adds only what is new.
            let is_new = flagged.insert(touch.path.clone());
            if is_new || !touch.commit.is_empty() {
                let commit = if touch.commit.is_empty() { &self.tip } else { &touch.commit };
                let (commit, path) = (commit.clone(), touch.path.clone());
                self.report.flagged.push(Flag { commit, path, reason });
            }
        }
        self.touches = touches;
        Ok(())
    }

    /// The commits as `git log` shows them, with control characters escaped.
    pub(super) async fn show(&self, survey: &Survey, detail: Detail) -> Result<String> {
        let detail = if detail == Detail::Lines { "--patch" } else { "--stat" };
        let shown = self.log(survey, &[detail, "--cc", "--no-decorate"]).await?;
        let shown = escaped(&shown);
        Ok(if shown.is_empty() { shown } else { format!("{shown}\n\n") })
    }

    pub(super) async fn log(&self, survey: &Survey, options: &[&str]) -> Result<String> {
        let order = ["log", "--reverse", "--topo-order", "--no-mailmap", "--no-notes"];
        let range = [&self.tip, "--not", "--exclude=paddock/*", "--branches", "--remotes"];
        let known = Vec::from_iter(self.known.iter().map(String::as_str));
        survey.git.text(&[&order[..], options, &range, &known, &["--"]].concat()).await
    }

    /// The trees before and after a merge into the host's `HEAD`. git follows renames and combines
    /// several bases, so it can change a path that no commit names.
    async fn trial_merge(&self, survey: &Survey) -> Result<Vec<[String; 2]>> {
        let (git, tip) = (&survey.git, &self.tip);
        let Some(head) = survey.host_commit() else { return Ok(Vec::new()) };
        let merge = ["merge-tree", "--write-tree", "--allow-unrelated-histories", head, tip];
        let merged = git.attempt(&merge, b"").await?;
        if merged.code == UNKNOWN_OPTION {
            // Before 2.38, each base must do.
            let bases = git.ask(&["merge-base", "--all", head, tip]).await?.unwrap_or_default();
            return Ok(bases.lines().map(|base| [base.to_owned(), tip.clone()]).collect());
        }
        let listed = if merged.code == CONFLICTS {
            merged.stdout
        } else {
            merged.succeeded(HostGit::PLACE)?
        };
        let tree = object_id(as_text(&listed).lines().next().unwrap_or_default())?;
        Ok(vec![[head.to_owned(), tree]])
    }

    /// What each commit changes. Last, with no commit, comes all that a merge would bring: that can
    /// be more, if a merge inside chose an old version, or took in a branch of the host's.
    async fn find_touches(
        &self,
        survey: &Survey,
        merge: &[[String; 2]],
        options: &[&str],
    ) -> Result<Vec<Touch>> {
        let raw = ["diff-tree", "-r", "-z", "--raw", "--no-renames", "--ignore-submodules=none"];
        let ids = String::from_iter(self.report.commits.iter().map(|it| format!("{}\n", it.id)));
        let each = [&raw[..], options, &["-c", "--root", "--stdin"]].concat();
        let each = as_text(&survey.git.feed(&each, ids.as_bytes()).await?);
        let since = match &self.since {
            Some(since) => since.clone(),
            None => survey.git.text(&["hash-object", "-t", "tree", "--stdin"]).await?,
        };
        let prefix = survey.place.prefix();
        let mut touches = parse(&each, &prefix);
        for (index, [old, new]) in [[since, self.tip.clone()]].iter().chain(merge).enumerate() {
            let whole = survey.git.text(&[&raw[..], options, &[old, new]].concat()).await?;
            let whole = parse(&whole, &prefix).into_iter();
            touches.extend(whole.map(|it| Touch { is_of_merge: index > 0, ..it }));
            ensure_bounded(touches.iter().map(|it| &it.path))?;
        }
        Ok(touches)
    }
}

impl Touch {
    fn objection(&self, sides: &Sides, guard: &Guard) -> Result<Option<&'static str>> {
        let (path, is_link) = (self.path.as_str(), self.mode == LINK);
        let target = self.content.as_deref().and_then(|it| str::from_utf8(it).ok());
        Ok(Some(if let Some((_, protection)) = guard.protection(path) {
            match protection {
                Protection::Git => "git would take it for a repository's own file",
                Protection::Mounted => protection.reason(),
                Protection::Secret => "a file of secrets",
                Protection::Settings => "the sandbox's settings",
            }
        } else if guard.concealed(&sides.folder, path).is_some() {
            "the sandbox had it without your logins, which a merge would drop"
        } else if guard.holds(path, is_link || self.mode == SUBMODULE).is_some() {
            RUN_UNASKED
        } else if guard.is_for_logins(path) {
            A_LOGIN
        } else if is_link && !target.is_some_and(|it| guard.allows_link(path, it)) {
            LEADS_OUT
        } else if self.mode != ABSENT && sides.scan.ignore_rules.leaves_out(path, false).is_some() {
            "it is ignored here, so a merge would overwrite your own unasked"
        } else if ![ABSENT, SUBMODULE].contains(&self.mode.as_str())
            && has_ignored_below(path, sides)
        {
            "a merge would delete your ignored files in this folder unasked"
        } else if is_ignore_file(path) && self.unignores(sides)? {
            UNIGNORES
        } else {
            return Ok(None);
        }))
    }

    fn unignores(&self, sides: &Sides) -> Result<bool> {
        let Some(content) = &self.content else { return Ok(true) };
        Ok(!unignoring([(self.path.as_str(), &content[..])], sides)?.is_empty())
    }
}

/// The ignore files among these that, with this content, would open some of the host's ignored files.
pub(super) fn unignoring<'a>(
    files: impl IntoIterator<Item = (&'a str, &'a [u8])>,
    sides: &Sides,
) -> Result<HashSet<String>> {
    let (mut buffer, mut change) = (FileBuffer::new()?, IncomingChanges::default());
    for (path, content) in files.into_iter().filter(|(path, _)| is_ignore_file(path)) {
        buffer.add(path, content, 0o644)?;
        change.admitted.push(path.to_owned());
    }
    let (nothing, mut cache) = (Selection::default(), RulesCache::default());
    change.hold_unignoring(&buffer, &sides.scan, &nothing, &mut cache);
    Ok(change.held.into_keys().collect())
}

fn has_ignored_below(path: &str, sides: &Sides) -> bool {
    let (ignored, below) = (&sides.scan.ignored, format!("{path}/"));
    ignored.contains(path)
        || ignored.range(below.clone()..).next().is_some_and(|it| it.starts_with(&below))
}

fn is_ignore_file(path: &str) -> bool {
    last_name(path).eq_ignore_ascii_case(".gitignore")
}
