//! The listing of a sandbox's workspace, for a client that asks for it again and again.

use std::sync::Arc;

use anyhow::Result;
use session::{KnownTree, Session};
use wire::layout::WORKSPACE_DIR;

use crate::tree::listing::TreeListing;

#[derive(Default)]
pub(super) struct SandboxView {
    /// Taken out during a call, so that one that fails or is dropped leaves nothing half done.
    last: Option<(KnownTree, Arc<TreeListing>)>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Look {
    /// The supervisor walks the tree only if its watch asks for that.
    IfChanged,
    Afresh,
}

impl SandboxView {
    /// While nothing differs, it returns the same `Arc`.
    pub(super) async fn list(&mut self, session: &Session, look: Look) -> Result<Arc<TreeListing>> {
        let (tree, listing) = self.last.take().unzip();
        let (tree, is_same) =
            session.watched_tree(WORKSPACE_DIR, tree, look == Look::IfChanged).await?;
        let listing = match listing.filter(|_| is_same) {
            Some(listing) => listing,
            None => Arc::new(TreeListing::of_sandbox(tree.entries().cloned().collect())?),
        };
        self.last = Some((tree, listing.clone()));
        Ok(listing)
    }
}
