//! The host's half of every transfer. All of it blocks, and none of it talks to a sandbox.

mod admission;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use anyhow::Result;
use config::logins::Keys;
use model::spec::Spec;

pub(super) use self::admission::Fetched;
use super::apply::apply;
use super::baseline::{Baseline, Content, Side};
use super::changes::Changes;
use super::choice;
use super::folder::Folder;
use super::guard::{Guard, Reserved};
use super::listing::{Kind, Listing, is_within};
use super::outgoing::Outgoing;
use super::plan::Plan;
use super::saving::Saving;
use super::scope::{Cache, Scope};
use super::store::{Occasion, Store};
use super::survey::{Reach, Survey};
use crate::withheld::Withheld;

pub(super) struct Host {
    /// A real path.
    pub(super) root: PathBuf,
    pub(super) store: Store,
    /// What the undo store calls the other side.
    pub(super) source: String,
    /// How to get a file that is held, as words for the report.
    pub(super) remedy: String,
    pub(super) reserved: Reserved,
    pub(super) include: Vec<String>,
    pub(super) keys: Keys,
    pub(super) baseline: Baseline,
    /// What was left out on the way in, until it has been reported.
    pub(super) notes: Changes,
    /// What has been reported as left behind, each with a mark of its state then.
    reported: HashMap<(Side, String), i64>,
    cache: Cache,
    /// Whether the guard has yet to look again at what went in earlier.
    is_in_doubt: bool,
}

impl Host {
    pub(super) fn new(root: PathBuf, store: Store) -> Self {
        let (source, remedy, reserved, include, keys, baseline, notes, reported, cache) =
            Default::default();
        Self {
            root,
            store,
            source,
            remedy,
            reserved,
            include,
            keys,
            baseline,
            notes,
            reported,
            cache,
            is_in_doubt: false,
        }
    }

    pub(super) fn obey(&mut self, spec: &Spec) -> Result<()> {
        self.reserved.add(spec);
        // An absolute path may be meant for a build or a mount.
        let ours = spec.include.iter().filter(|it| it.is_relative() || it.starts_with(&self.root));
        self.include = ours.map(|it| choice::inside(&self.root, it)).collect::<Result<_>>()?;
        Ok(())
    }

    pub(super) fn serve(&mut self, sandbox: &str) {
        self.source = sandbox.to_owned();
        self.remedy = format!("`manage pull {sandbox} PATH` applies it");
    }

    /// The guard may now judge files otherwise, so the next transfer takes back what it would withhold.
    pub(super) fn doubt(&mut self) {
        self.baseline.doubt_host();
        self.is_in_doubt = true;
    }

    /// What has changed on the host and may go in.
    pub(super) fn select(&mut self) -> Result<Option<Outgoing>> {
        let scope = Scope::new(self.include.clone());
        let mut survey = Survey::of(&self.root, scope, Reach::Workspace, &mut self.cache)?;
        let touched = self.baseline.touched(Side::Host, &survey.listing);
        let mut doubted =
            if std::mem::take(&mut self.is_in_doubt) { touched.clone() } else { BTreeSet::new() };
        let (mut touched, ignored) = self.sift(Side::Host, touched, &survey.listing, &survey.scope);
        doubted.retain(|path| !touched.contains(path) && self.baseline.content(path).is_some());
        if touched.is_empty() && ignored.is_empty() && doubted.is_empty() {
            return Ok(None);
        }
        let guard = self.guard(&survey, &Listing::default(), false);
        for path in ignored {
            match guard.keeps_out(&path) {
                Some(seal) => self.notes.skip(&path, seal.reason()),
                None => self.notes.ignore(&path),
            }
        }
        for path in survey.stranded.iter().filter(|path| touched.contains(*path)) {
            self.notes.skip(path, "its repository, which does not name this folder as its own");
        }
        let folder = Folder::open(&self.root)?;
        // An ignored file with a login is not replaced by its masked copy. It counts as deleted.
        for path in doubted.into_iter().filter(|path| guard.concealed(&folder, path).is_some()) {
            survey.listing.remove(&path);
            touched.insert(path);
        }
        let (baseline, notes) = (&mut self.baseline, &mut self.notes);
        let outgoing = Outgoing::select(touched, survey, guard, &folder, baseline, notes);
        Ok(Some(outgoing).filter(|it| !it.is_empty()))
    }

    /// Whether something that stays behind in the sandbox has changed since it was last reported.
    pub(super) fn is_news(&mut self, side: Side, path: &str, mark: i64) -> bool {
        self.reported.insert((side, path.to_owned()), mark) != Some(mark)
    }

    pub(super) fn plan(&mut self, fetched: Fetched, folder: &Folder) -> Plan {
        let Fetched { incoming, spool, survey, sandbox, .. } = fetched;
        let sides = [&survey.listing, &*sandbox];
        Plan::new(incoming, spool, &mut self.baseline, folder, sides, &self.remedy)
    }

    pub(super) fn apply(&mut self, fetched: Fetched, occasion: Occasion) -> Result<Changes> {
        let folder = Folder::open(&self.root)?;
        folder.take_turn();
        fetched.survey.drafts.iter().for_each(|path| folder.discard(path));
        let plan = self.plan(fetched, &folder);
        Ok(self.carry_out(plan, &folder, occasion))
    }

    pub(super) fn carry_out(&mut self, plan: Plan, folder: &Folder, occasion: Occasion) -> Changes {
        let saving =
            Saving { store: &self.store, root: &self.root, source: &self.source, occasion };
        apply(plan, folder, &mut self.baseline, saving)
    }

    /// Splits touched paths into those that travel, and the outermost ignored ones that are news.
    fn sift(
        &mut self,
        side: Side,
        mut touched: BTreeSet<String>,
        listing: &Listing,
        scope: &Scope,
    ) -> (BTreeSet<String>, Vec<String>) {
        let mut ignored: BTreeMap<String, i64> = BTreeMap::new();
        let mut last: Option<String> = None;
        touched.retain(|path| {
            let node = listing.get(path);
            if last.as_ref().is_none_or(|part| !is_within(path, part)) {
                let was_folder = self.baseline.content(path) == Some(&Content::Folder);
                let is_folder = node.map_or(was_folder, |node| node.kind == Kind::Folder);
                last = scope.leaves_out(path, is_folder).map(String::from);
            }
            if let Some((part, node)) = last.clone().zip(node) {
                // The host's own files are named once, whatever happens to them.
                let changed = if side == Side::Host { 0 } else { node.stamp.2 };
                ignored.entry(part).and_modify(|it| *it = changed.max(*it)).or_insert(changed);
            }
            last.is_none()
        });
        ignored.retain(|part, changed| self.is_news(side, part, *changed));
        (touched, ignored.into_keys().collect())
    }

    fn guard(&self, survey: &Survey, sandbox: &Listing, has_links: bool) -> Guard {
        let mut reserved = self.reserved.clone();
        reserved.secrets.insert(self.store.path().to_owned());
        let files = survey.listing.iter().filter(|(_, node)| node.kind != Kind::Folder);
        let withheld =
            Withheld::of(&self.root, reserved.secrets.iter().cloned(), self.keys.clone())
                .asked_for(self.include.iter().map(Path::new))
                .among(files.map(|(path, _)| self.root.join(path)));
        let links_aside = if has_links { survey.links_aside() } else { Vec::new() };
        let sides = [&survey.listing, sandbox];
        Guard::new(&survey.root, sides, &links_aside, &survey.obeyed, &reserved, withheld)
    }
}
