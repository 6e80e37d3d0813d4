//! Looks through a sandbox's workspace for what should have stayed out. No value is sent inside.

use std::collections::BTreeSet;
use std::io::Read;
use std::path::Path;

use anyhow::Result;
use config::logins::{SecretValues, may_hold_logins};
use model::spec::Spec;
use session::Session;
use walkdir::{DirEntry, WalkDir};
use wire::layout::WORKSPACE_DIR;

use crate::git::Repository;
use crate::guard::withheld::{FileVerdict, Withheld};
use crate::receive::fetch;
use crate::tree::baseline::Content;
use crate::tree::buffer::FileBuffer;
use crate::tree::folder::HostFolder;
use crate::tree::listing::{NodeKind, TreeListing, is_in_git};

const MAX_FILE: u64 = 1 << 20;
const MAX_SEARCHED: u64 = 64 << 20;

#[derive(Default)]
pub struct Exposure {
    /// Each as `NAME in PATH`.
    pub secrets: BTreeSet<String>,
    /// Files with a login that are the same as the host's, and so came from there.
    pub leaked: BTreeSet<String>,
    /// Other files with a login, which the app may have made itself.
    pub logins: BTreeSet<String>,
    /// Files with a login that git tracks. Its objects go in unread.
    pub tracked: BTreeSet<String>,
    /// The secrets whose values are too short to be sought.
    pub unsought: BTreeSet<String>,
    pub searched: usize,
    pub left_out: usize,
}

pub async fn inspect(
    session: &Session,
    spec: &Spec,
    root: &Path,
    keys: SecretValues,
) -> Result<Exposure> {
    let listing = TreeListing::of_sandbox(session.tree(WORKSPACE_DIR).await?)?;
    let files = listing.iter().filter(|(path, node)| {
        let is_object = is_in_git(path) && path.contains("/objects/");
        node.kind == NodeKind::File && node.stamp.0 <= MAX_FILE && !is_object
    });
    let rank = |path: &str, mode, size| {
        (!may_hold_logins(path.as_ref(), mode, size), path.matches('/').count())
    };
    let mut files: Vec<_> =
        files.map(|(path, node)| (rank(path, node.mode, node.stamp.0), path, node)).collect();
    files.retain(|((is_plain, _), ..)| !is_plain || !keys.is_empty());
    files.sort_unstable_by_key(|(rank, path, _)| (*rank, *path));
    let mut total = 0;
    let fitting = files.iter().take_while(|(.., node)| {
        total += node.stamp.0.max(4096);
        total <= MAX_SEARCHED
    });
    let wanted: Vec<_> = fitting.map(|(_, path, _)| path.to_string()).collect();
    let buffer = fetch::files(session, WORKSPACE_DIR, &wanted, FileBuffer::new).await?;

    let withheld = Withheld::of(root, [], keys.clone()).asked_for(&spec.include);
    let folder = HostFolder::open(root).ok();
    let on_host = |path: &str| -> Option<Content> { folder.as_ref()?.look(path).ok()??.content };
    let (searched, left_out) = (wanted.len(), files.len() - wanted.len());
    let mut exposure = Exposure { searched, left_out, ..Exposure::default() };
    exposure.tracked = tracked_logins(root, &withheld);
    exposure.unsought = keys.too_short().map(ToString::to_string).collect();
    for (path, piece, node) in
        files.iter().filter_map(|(_, it, node)| Some((*it, buffer.get(it)?, node)))
    {
        let mut content = Vec::new();
        buffer.read(path)?.take(MAX_FILE).read_to_end(&mut content)?;
        exposure.secrets.extend(keys.found_in(&content).map(|name| format!("{name} in {path}")));
        if withheld.objects_to(&root.join(path), node.mode, &content) {
            let is_the_hosts = on_host(path).is_some_and(|it| it == piece.content);
            if is_the_hosts { &mut exposure.leaked } else { &mut exposure.logins }
                .insert(path.to_owned());
        }
    }
    Ok(exposure)
}

fn tracked_logins(root: &Path, withheld: &Withheld) -> BTreeSet<String> {
    let index = Repository::at(root).map(|it| it.read_index()).unwrap_or_default();
    let name = |entry: &DirEntry| {
        entry.path().strip_prefix(root).unwrap_or(entry.path()).to_string_lossy().into_owned()
    };
    let holds_a_login = |entry: &DirEntry| {
        let verdict = entry.metadata().ok().and_then(|it| withheld.judge(entry.path(), &it).ok());
        entry.file_type().is_file() && verdict.is_some_and(|it| it != FileVerdict::Pass)
    };
    let tracked = WalkDir::new(root).min_depth(1).into_iter();
    let tracked = tracked.filter_entry(|entry| index.tracks(&name(entry))).flatten();
    tracked.filter(holds_a_login).map(|entry| name(&entry)).collect()
}
