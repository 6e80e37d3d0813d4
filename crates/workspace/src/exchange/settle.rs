//! Reads the sandbox's side of what the host is about to send, so that its content decides.

use std::collections::BTreeMap;

use anyhow::Result;
use session::Session;
use wire::layout::WORKSPACE_DIR;

use super::memory::ExchangeMemory;
use super::places::Sides;
use crate::changes::Changes;
use crate::mirror::Mirror;
use crate::receive::backup::Backup;
use crate::receive::fetch;
use crate::send::outgoing::CLOCK_TICK;
use crate::store::{RecordKind, UndoEntry, Version};
use crate::tree::baseline::{Content, TransferSide};
use crate::tree::buffer::{FileBuffer, MAX_BYTES};
use crate::tree::listing::NodeKind;

/// A file that the sandbox has rewritten is no work to keep if it is as it was, or as the host's is.
pub(super) async fn settle_alike(mirror: &Mirror, session: &Session, sides: &Sides) -> Result<()> {
    let mut paths = {
        let baseline = &mirror.host().baseline;
        let touched = baseline.touched(TransferSide::Host, &sides.scan.listing).into_iter();
        Vec::from_iter(touched.filter(|path| sides.has_sandbox_changed(path, baseline)))
    };
    paths.retain(|path| sides.travels(path) && sides.sandbox.hiding(path).is_none());
    let buffer = read(session, sides, &paths).await?;
    let baseline = &mut mirror.host().baseline;
    for path in &paths {
        let content = match (sides.sandbox.get(path).map(|node| &node.kind), buffer.get(path)) {
            (None, _) => None,
            (Some(NodeKind::Folder), _) => Some(Content::Folder),
            (Some(NodeKind::Link(target)), _) => Some(Content::Link(target.clone())),
            (_, Some(file)) => Some(file.content.clone()),
            (_, None) => continue,
        };
        if content.as_ref() != baseline.content(path) {
            if sides.on_host(path).as_ref() != Some(&content) {
                continue;
            }
            baseline.agree(path, content);
        }
        baseline.mark_seen(TransferSide::Sandbox, path, sides.sandbox.stamp(path));
    }
    Ok(())
}

/// The host may have thrown away a file that it pulled, and the sandbox then has the only copy. So
/// each that is about to be replaced is saved, or else stays.
pub(super) async fn save_pulled(
    mirror: &Mirror,
    session: &Session,
    sides: &Sides,
    memory: &ExchangeMemory,
    report: &mut Changes,
) -> Result<()> {
    let paths = {
        let host = &*mirror.host();
        let is_replaced = |path: &&String| {
            sides.sandbox.is_file(path)
                && !host.git_share.left_alone.contains(*path)
                && !sides.has_sandbox_changed(path, &host.baseline)
                && sides.travels(path)
                && sides.has_host_changed(path, &host.baseline)
        };
        Vec::from_iter(memory.pulled.keys().filter(is_replaced).cloned())
    };
    let buffer = read(session, sides, &paths).await?;
    let mut entries = BTreeMap::new();
    for path in &paths {
        let Some((file, node)) = buffer.get(path).zip(sides.sandbox.get(path)) else {
            report.fail(path, "the sandbox's version is too large to save with the others");
            continue;
        };
        let (content, mode, modified_ns) = (file.content.clone(), node.mode, node.stamp.1);
        let saved = Some(Version { content, mode, modified_ns });
        let instead = sides.on_host(path).flatten();
        entries.insert(path.clone(), UndoEntry { saved, instead, is_barred: false });
    }
    let host = &mut *mirror.host();
    let (store, root, source) = (&host.store, &host.root, &host.source);
    let backup = Backup { store, root, source, kind: RecordKind::Unapplied, moved_refs: &[] };
    backup.after(entries, &buffer, report);
    for path in paths.iter().filter(|it| !report.saved.contains_key(*it)) {
        host.git_share.leave_alone(path, &sides.scan.listing);
    }
    Ok(())
}

/// As many of the files among `paths` as one transfer takes.
async fn read(session: &Session, sides: &Sides, paths: &[String]) -> Result<FileBuffer> {
    let mut room = MAX_BYTES;
    let fits = |path: &&String| {
        let size = sides.sandbox.stamp(path).map_or(0, |stamp| stamp.0);
        sides.sandbox.is_file(path) && room.checked_sub(size).inspect(|it| room = *it).is_some()
    };
    let wanted = Vec::from_iter(paths.iter().filter(fits).cloned());
    if wanted.is_empty() {
        return Ok(FileBuffer::default());
    }
    // A later write then changes the stamp that was listed.
    tokio::time::sleep(CLOCK_TICK).await;
    fetch::files(session, WORKSPACE_DIR, &wanted, FileBuffer::new).await
}
