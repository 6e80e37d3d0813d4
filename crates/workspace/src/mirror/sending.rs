//! The way in, which a mirror that watches spares while its outcome would be the last one.

use std::collections::BTreeSet;
use std::io::BufWriter;
use std::sync::Arc;

use anyhow::{Context, Result};
use host::pipe;
use session::Session;
use tokio::time::{Instant, sleep_until};
use tokio_util::io::SyncIoBridge;
use wire::layout::WORKSPACE_DIR;

use super::Mirror;
use super::view::Look;
use crate::changes::Changes;
use crate::host_side::HostSide;
use crate::receive::fetch::PIPE;
use crate::send::outgoing::{CLOCK_TICK, OutgoingChanges};
use crate::tree::baseline::TransferSide;
use crate::tree::folder::HostFolder;
use crate::tree::listing::TreeListing;

pub(super) struct SendOutcome {
    /// The paths that the sandbox kept, and its listing that was the cause.
    kept: Option<(BTreeSet<String>, Arc<TreeListing>)>,
}

impl Mirror {
    /// Like [`send`](Self::send), and also reports what went in.
    pub(crate) async fn send_files(&mut self, session: &Session) -> Result<Changes> {
        self.try_send(session).await.context("cannot copy the workspace in")
    }

    async fn try_send(&mut self, session: &Session) -> Result<Changes> {
        let mut changes = Changes::default();
        let kept = match self.sent.take() {
            Some(last) if self.still_holds(&last, session).await? => last.kept,
            _ => {
                self.applied = None;
                let sandbox = self.scan_and_send(session, &mut changes).await?;
                self.host().baseline.take_changed();
                let kept = Some(std::mem::take(&mut changes.conflicts));
                kept.filter(|it| !it.is_empty()).zip(sandbox)
            }
        };
        changes.conflicts.extend(kept.iter().flat_map(|(paths, _)| paths).cloned());
        self.sent = self.view.is_some().then_some(SendOutcome { kept });
        Ok(changes)
    }

    async fn still_holds(&mut self, last: &SendOutcome, session: &Session) -> Result<bool> {
        let Some(paths) = self.host().baseline.take_changed() else { return Ok(false) };
        if !paths.is_empty() {
            let is_in_step = move |host: &mut HostSide| Ok(host.is_in_step(&paths));
            return Ok(last.kept.is_none() && self.blocking(is_in_step).await?);
        }
        if let Some((_, cause)) = &last.kept
            && !Arc::ptr_eq(cause, &self.list(session, Look::IfChanged).await?)
        {
            return Ok(false);
        }
        self.is_host_quiet().await
    }

    /// Returns the sandbox as it was before, if that mattered.
    async fn scan_and_send(
        &mut self,
        session: &Session,
        changes: &mut Changes,
    ) -> Result<Option<Arc<TreeListing>>> {
        let outgoing = self.blocking(HostSide::select).await?;
        if outgoing.is_none() && !self.is_fresh {
            return Ok(None);
        }
        // Nothing is overwritten on the word of a watch.
        let sandbox = self.list(session, Look::Afresh).await?;
        if std::mem::take(&mut self.is_fresh) {
            let baseline = &mut self.host().baseline;
            sandbox.iter().for_each(|(path, node)| {
                baseline.mark_seen(TransferSide::Sandbox, path, Some(node.stamp))
            });
        }
        let Some(mut outgoing) = outgoing else { return Ok(None) };
        changes.conflicts = {
            let HostSide { baseline, git_share, .. } = &*self.host();
            outgoing.keep_sandbox_changes(baseline, &sandbox, &git_share.own_repositories)
        };
        if !outgoing.is_empty() {
            outgoing.arrange_times(&sandbox);
            self.transfer(session, outgoing, &sandbox, changes).await?;
        }
        Ok(Some(sandbox))
    }

    async fn transfer(
        &mut self,
        session: &Session,
        outgoing: OutgoingChanges,
        sandbox: &TreeListing,
        changes: &mut Changes,
    ) -> Result<()> {
        let in_the_way = outgoing.in_the_way(sandbox);
        if !in_the_way.is_empty() {
            let paths: Vec<_> =
                in_the_way.iter().map(|path| format!("{WORKSPACE_DIR}/{path}")).collect();
            session.remove(&paths).await?;
        }
        let (writer, reader) = tokio::io::duplex(PIPE);
        let writer = BufWriter::with_capacity(PIPE, SyncIoBridge::new(writer));
        let pack = self.blocking(move |host| {
            let folder = HostFolder::open(&host.root)?;
            Ok((outgoing.packer.pack(&outgoing.paths, &folder, writer, &mut host.notes)?, outgoing))
        });
        let (packed, unpacked) = tokio::join!(pack, session.unpack(WORKSPACE_DIR, reader));
        let ((sent, outgoing), _) = pipe::outcome(packed, unpacked)?;
        outgoing.report(&sent, sandbox, changes);

        let written = Instant::now();
        let sandbox = self.list(session, Look::Afresh).await?;
        outgoing.record(sent, &sandbox, &mut self.host().baseline);
        // Waits for the file clock to move on, so that any later write changes the stamps just
        // recorded.
        sleep_until(written + CLOCK_TICK).await;
        Ok(())
    }
}
