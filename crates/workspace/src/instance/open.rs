//! An instance's workspace for the length of one transfer.

use anyhow::{Context, Result};
use session::Session;

use super::saved::{BaselineContext, SavedWorkspace, VERSION};
use crate::exchange::{Exchange, LazySession, SandboxFacts};
use crate::receive::diff::Detail;
use crate::tree::selection::Selection;
use crate::{Changes, Mirror, Review};

/// A pull that has not been made yet.
pub struct Pull {
    pub(super) open: OpenWorkspace,
    pub(super) selection: Selection,
}

/// All that one transfer needs.
pub(super) struct OpenWorkspace {
    pub(super) session: Session,
    pub(super) git: LazySession,
    pub(super) mirror: Mirror,
    pub(super) context: BaselineContext,
    pub(super) sandbox: SandboxFacts,
}

impl Pull {
    /// With a digest from a [`Review`], it fails as [`Outdated`](crate::Outdated) unless the work is
    /// still what that showed.
    pub async fn apply(mut self, reviewed: Option<&str>) -> Result<(Changes, SavedWorkspace)> {
        let pulled = self.open.exchange().pull(self.selection, reviewed).await;
        Ok((pulled.context("cannot pull the workspace")?, self.open.close().1))
    }

    /// Changes nothing. Calls `show` with what there is to say of each branch and each file.
    pub async fn preview(
        mut self,
        detail: Detail,
        show: impl FnMut(&str) -> Result<()>,
    ) -> Result<Changes> {
        self.open.exchange().preview(self.selection, detail, show).await
    }

    /// Changes nothing. It covers the whole workspace.
    pub async fn review(mut self) -> Result<Review> {
        self.open.exchange().review().await
    }
}

impl OpenWorkspace {
    pub(super) fn exchange(&mut self) -> Exchange<'_> {
        let Self { session, git, mirror, context, sandbox } = self;
        Exchange { mirror, memory: &mut context.exchange, session, git, sandbox }
    }

    /// Has every file looked at again if the secrets or `include` have changed.
    pub(super) fn screen(&mut self) {
        let host = &mut *self.mirror.host();
        let screening = Some([host.keys.outline(), host.include.clone()].concat());
        if std::mem::replace(&mut self.context.screening, screening.clone()) != screening {
            host.recheck_sent_files();
        }
    }

    /// Also returns what was left out on the way in.
    pub(super) fn close(self) -> (Changes, SavedWorkspace) {
        let (host, mut context) = (&mut *self.mirror.host(), self.context);
        context.has_masked |= host.notes.has_masked();
        let (folder, reserved) = (host.root.clone(), host.reserved.clone());
        let baseline = std::mem::take(&mut host.baseline);
        let saved = SavedWorkspace { version: VERSION, folder, reserved, context, baseline };
        (std::mem::take(&mut host.notes), saved)
    }
}
