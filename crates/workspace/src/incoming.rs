//! Decides which of a sandbox's changes may come back. Nothing here writes to the host.

use std::collections::{BTreeSet, HashMap};
use std::io::Read;

use anyhow::Result;

use super::baseline::{Baseline, Content};
use super::changes::Changes;
use super::choice::Choice;
use super::folder::Folder;
use super::guard::{Guard, Seal};
use super::listing::{Defect, Kind, Listing, Stamp, is_index, is_within, last_name};
use super::losses::Losses;
use super::masked::Concealed;
use super::scope::Cache;
use super::spool::{Spool, TOO_MUCH};
use super::survey::Survey;

const RUN_UNASKED: &str = "the host's tools would act on it unasked";
const A_LOGIN: &str = "the host keeps a login there";
const UNVEILS: &str = "git would no longer ignore some of the host's files";
const MAX_MERGED: u64 = 64 << 20;
/// Of a `.gitignore`.
const MAX_PATTERNS: u64 = 1 << 20;

/// The touched paths whose versions are compared.
#[derive(Default)]
pub(super) struct Incoming {
    /// The files among them, whose contents are needed.
    pub(super) wanted: Vec<String>,
    pub(super) admitted: Vec<String>,
    /// What never reaches the host, and is only saved. Each with the report's path and reason.
    pub(super) barred: HashMap<String, (String, &'static str)>,
    /// What reaches the host only by name, each with the reason.
    pub(super) held: HashMap<String, &'static str>,
    /// The sandbox never saw the host's version of these, so that is not the one they agreed on.
    pub(super) unseen: HashMap<String, Concealed>,
    pub(super) problems: Changes,
    pub(super) losses: Losses,
}

impl Incoming {
    /// The wanted files take up to `room` bytes.
    pub(super) fn admit(
        touched: &BTreeSet<String>,
        sandbox: &Listing,
        guard: &Guard,
        mut room: u64,
    ) -> Self {
        let mut this = Self::default();
        for path in touched {
            let shown = sandbox.hiding(path).unwrap_or(path);
            let node = sandbox.get(shown).map(|node| (&node.kind, node.stamp));
            if let Some((part, seal)) = guard.seal(path) {
                if is_index(path) {
                    continue;
                }
                this.losses.by_rule(path, sandbox.stamp(path));
                let is_work = matches!(seal, Seal::Settings | Seal::Secret);
                if !is_work
                    || !matches!(node, Some((Kind::File | Kind::Link(_), Stamp(size, ..))) if size <= room)
                {
                    this.problems.skip(part, seal.reason());
                    continue;
                }
                this.barred.insert(path.clone(), (part.to_owned(), seal.reason()));
            }
            match node {
                Some((Kind::Unusable(reason @ Defect::Special), _)) => {
                    this.problems.skip(shown, reason);
                    continue;
                }
                Some((Kind::Unusable(reason), stamp)) => {
                    this.problems.fail(shown, &reason.to_string());
                    this.losses.by_accident(shown, Some(stamp));
                    continue;
                }
                Some((Kind::File, stamp @ Stamp(size, ..))) if size > room => {
                    this.problems.fail(path, TOO_MUCH);
                    this.losses.by_accident(path, Some(stamp));
                    continue;
                }
                Some((Kind::File, Stamp(size, ..))) => {
                    room -= size;
                    this.wanted.push(path.clone());
                }
                Some((Kind::Link(target), _)) if !guard.allows_link(path, target) => {
                    let reason = "a link that could lead out or to a protected file";
                    this.barred.entry(path.clone()).or_insert((path.clone(), reason));
                }
                _ => {}
            }
            this.admitted.push(path.clone());
        }
        this
    }

    /// Holds what the host would act on, unless the user named it.
    pub(super) fn hold_for_review(
        &mut self,
        sandbox: &Listing,
        guard: &Guard,
        folder: &Folder,
        choice: &Choice,
    ) {
        for path in &self.admitted {
            self.unseen.extend(guard.concealed(folder, path).map(|it| (path.clone(), it)));
            let is_unseen = self.unseen.contains_key(path);
            let why = match guard.holds(path, sandbox.is_link(path)) {
                Some(part) => Some((part, RUN_UNASKED)),
                None => {
                    (is_unseen || guard.is_for_logins(path)).then_some((path.as_str(), A_LOGIN))
                }
            };
            let why = why.filter(|(part, _)| !choice.names(part, path));
            self.held.extend(why.map(|(_, why)| (path.clone(), why)));
        }
    }

    /// Gives each edited file the logins that its masked copy lacked.
    pub(super) fn put_logins_back(&mut self, spool: &mut Spool, baseline: &Baseline) -> Result<()> {
        for (path, concealed) in &self.unseen {
            let edited = spool
                .get(path)
                .filter(|it| it.size <= MAX_MERGED && Some(&it.content) != baseline.content(path));
            if let Some(&Content::File { executable, .. }) = edited.map(|it| &it.content)
                && let Some(whole) = concealed.put_back(spool.read(path)?)
            {
                spool.add(path, &whole[..], if executable { 0o755 } else { 0o644 })?;
            }
        }
        // If the host's has changed meanwhile, that is a conflict like any other.
        self.unseen.retain(|path, concealed| concealed.is_seen_as(baseline.content(path)));
        Ok(())
    }

    /// Holds a `.gitignore` that would open the host's ignored files to the next transfer.
    pub(super) fn hold_unveiling(
        &mut self,
        spool: &Spool,
        host: &Survey,
        choice: &Choice,
        cache: &mut Cache,
    ) {
        let is_rules = |path: &&String| {
            last_name(path).eq_ignore_ascii_case(".gitignore") && !choice.names(path, path)
        };
        let files: Vec<_> = self.admitted.iter().filter(is_rules).collect();
        let mut unveils = |files: &[&String], folder: &str| {
            let mut scope = host.scope.clone();
            for path in files {
                let mut text = Vec::new();
                // One that is gone, or is no longer a file, has no patterns.
                let _ =
                    spool.read(path).and_then(|it| it.take(MAX_PATTERNS).read_to_end(&mut text));
                scope.set_patterns(folder_of(path), text, cache);
            }
            let mut ignored = host.ignored.iter().filter(|path| is_within(path, folder));
            ignored.any(|path| scope.leaves_out(path, host.listing.is_folder(path)).is_none())
        };
        let mut harmless = Vec::new();
        for path in files {
            let is_overlong = spool.get(path).is_some_and(|piece| piece.size > MAX_PATTERNS);
            // Each is tried alone, as another that makes up for it may not arrive.
            if is_overlong || unveils(&[path], folder_of(path)) {
                self.held.insert(path.clone(), UNVEILS);
            } else {
                harmless.push(path);
            }
        }
        if harmless.len() > 1 && unveils(&harmless, "") {
            self.held.extend(harmless.into_iter().map(|path| (path.clone(), UNVEILS)));
        }
    }
}

fn folder_of(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(folder, _)| folder)
}
