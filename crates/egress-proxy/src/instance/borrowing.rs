//! Takes the sockets that an app with no network [lends](wire::lending).

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use wire::layout::CONTROL_DIR;
use wire::lending::{AppSockets, MEETING_POINT, NAME_FILES};

use crate::under;

pub struct Borrower {
    listener: UnixListener,
    path: PathBuf,
}

impl Borrower {
    /// `names` has the text of each of the [`NAME_FILES`].
    pub fn listen(root: &Path, names: &[String]) -> Result<Self> {
        for ((file, _), text) in NAME_FILES.iter().zip(names) {
            // In place, since the app's container may have mounted it by now.
            fs::write(under(root, CONTROL_DIR).join(file), text)
                .with_context(|| format!("cannot write {file}"))?;
        }
        let path = under(root, MEETING_POINT);
        let listen = || {
            let listener = UnixListener::bind(&path)?;
            listener.set_nonblocking(true)?;
            // The supervisor has the app's user.
            fs::set_permissions(&path, Permissions::from_mode(0o666)).map(|()| listener)
        };
        Ok(Self { listener: listen().context("cannot wait for the app's sockets")?, path })
    }

    /// Works once, and only if they have been sent. Nothing can connect afterwards.
    pub fn take(&self) -> Result<AppSockets> {
        let take = || {
            fs::remove_file(&self.path)?;
            AppSockets::receive(self.listener.accept()?.0)
        };
        take().context("the supervisor has lent no sockets")
    }
}
