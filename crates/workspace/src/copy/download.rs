//! `cp` out of a sandbox: a pull that has no baseline, and so replaces files and deletes none.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use config::logins::SecretValues;
use session::Session;
use session_protocol::Entry;
use tokio::task::spawn_blocking;

use crate::changes::Changes;
use crate::host_side::{HostSide, PendingChanges};
use crate::receive::fetch;
use crate::scan::ScanExtent;
use crate::store::{RecordKind, UndoStore};
use crate::tree::buffer::FileBuffer;
use crate::tree::folder::HostFolder;
use crate::tree::listing::{Node, NodeKind, TreeListing};
use crate::tree::selection::Selection;

/// Copies what the sandbox's folder holds into the existing folder `to`.
pub(crate) async fn folder_out(
    session: &Session,
    from: &str,
    to: &Path,
    keys: SecretValues,
) -> Result<Changes> {
    let mut entries = session.tree(from).await?;
    entries.iter_mut().for_each(|entry| entry.mode &= 0o777);
    let sandbox = Arc::new(TreeListing::of_sandbox(entries)?);
    let mut host = host_at(to, keys)?;
    let root = host.root.clone();
    [&root, &std::env::current_dir()?].iter().for_each(|it| host.reserved.add_settings_of(it));
    let (mut host, mut pending) = spawn_blocking(move || {
        let paths = sandbox.iter().map(|(path, _)| path.to_owned()).collect();
        let pending =
            host.admit(sandbox, &Selection::default(), ScanExtent::Towards(&paths), u64::MAX)?;
        anyhow::Ok((host, pending))
    })
    .await??;
    let wanted = &pending.incoming.wanted;
    pending.buffer =
        fetch::files(session, from, wanted, || FileBuffer::unlimited_in(&root)).await?;
    host.review(&mut pending, &Selection::default())?;
    spawn_blocking(move || overwrite(host, pending)).await?
}

/// The user has named this one file, so no rule keeps it back.
pub(crate) async fn file_out(
    session: &Session,
    from: &str,
    source: &Entry,
    to: &Path,
    keys: SecretValues,
) -> Result<Changes> {
    let name = to.file_name().and_then(|it| it.to_str());
    let (parent, name) = to.parent().zip(name).context("the destination has no name in UTF-8")?;
    let mut host = host_at(parent, keys)?;
    let empty = FileBuffer::unlimited_in(&host.root)?;
    let buffer = fetch::one_file(session, from, (name, source.mode), empty).await?;
    let (mut sandbox, paths) = (TreeListing::default(), BTreeSet::from([name.to_owned()]));
    sandbox.insert(
        name.to_owned(),
        Node::new(NodeKind::File, source.mode & 0o777, source.size, source.modified_ns),
    );
    spawn_blocking(move || {
        let selection = Selection(Vec::from_iter(paths.clone()));
        let pending = host.accept(paths, sandbox, buffer, Some(&selection))?;
        overwrite(host, pending)
    })
    .await?
}

fn host_at(folder: &Path, keys: SecretValues) -> Result<HostSide> {
    let root =
        folder.canonicalize().with_context(|| format!("cannot open {}", folder.display()))?;
    let mut host = HostSide::new(root, UndoStore::of_user()?);
    (host.source, host.remedy) = ("manage cp".into(), "copy it by its own name".into());
    host.keys = keys;
    Ok(host)
}

/// Makes the host's current files the baseline, so that they are replaced and are no conflicts. A
/// file does not replace a link or a folder this way.
fn overwrite(mut host: HostSide, pending: PendingChanges) -> Result<Changes> {
    let folder = HostFolder::open(&host.root)?;
    for path in &pending.incoming.admitted {
        let kinds =
            [&pending.scan.listing, &*pending.sandbox].map(|it| it.get(path).map(|it| &it.kind));
        if let [Some(NodeKind::File), Some(NodeKind::File)]
        | [Some(NodeKind::Link(_)), Some(NodeKind::Link(_))] = kinds
            && let Ok(Some(found)) = folder.look(path)
        {
            host.baseline.agree(path, found.content);
        }
    }
    host.apply(pending, RecordKind::Transfer)
}
