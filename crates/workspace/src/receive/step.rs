//! One change to make at one path of the host.

use std::collections::BTreeMap;
use std::io::{self, Read};

use anyhow::Result;

use crate::changes::Changes;
use crate::tree::baseline::Content;
use crate::tree::buffer::FileBuffer;
use crate::tree::listing::Stamp;
use crate::tree::times;

pub(crate) type ApplySteps = BTreeMap<String, ApplyStep>;

pub(crate) struct ApplyStep {
    /// What the host has, which is the baseline's version.
    pub(crate) old: Option<(Content, Stamp)>,
    pub(crate) new: Option<Content>,
    /// The mode and the stamp that `new` has in the sandbox.
    pub(crate) mode: u32,
    pub(crate) stamp: Option<Stamp>,
    /// The time that it gets on the host.
    pub(crate) modified: i64,
    /// Whether `new` is the host's own committed version, and not the sandbox's.
    pub(crate) is_withdrawal: bool,
}

/// A file that goes back to what the host's `HEAD` has.
pub(crate) struct Withdrawal {
    pub(crate) path: String,
    pub(crate) old: Option<(Content, Stamp)>,
    pub(crate) committed: Committed,
}

pub(crate) enum Committed {
    Nothing,
    Folder,
    File { bytes: Vec<u8>, mode: u32 },
}

impl Withdrawal {
    pub(crate) fn into_step(self, buffer: &mut FileBuffer) -> Result<(String, ApplyStep)> {
        let Self { path, old, committed } = self;
        let (new, mode) = match committed {
            Committed::Nothing => (None, 0),
            Committed::Folder => (Some(Content::Folder), 0o755),
            Committed::File { bytes, mode } => {
                (Some(buffer.add(&committed_key(&path), &bytes[..], mode)?.content.clone()), mode)
            }
        };
        let (stamp, modified) = (Some(Stamp::UNKNOWN), times::now());
        Ok((path, ApplyStep { old, new, mode, stamp, modified, is_withdrawal: true }))
    }
}

impl ApplyStep {
    pub(crate) fn read<'a>(
        &self,
        path: &str,
        buffer: &'a FileBuffer,
    ) -> io::Result<impl Read + use<'a>> {
        if self.is_withdrawal { buffer.read(&committed_key(path)) } else { buffer.read(path) }
    }

    /// The old and the new content, each unless it is a folder.
    pub(crate) fn files_or_links(&self) -> [Option<&Content>; 2] {
        let old = self.old.as_ref().map(|(content, _)| content);
        [old, self.new.as_ref()].map(|content| content.filter(|it| **it != Content::Folder))
    }

    pub(crate) fn report(&self, path: &str, changes: &mut Changes) {
        let list = match self.files_or_links() {
            [None, None] => return,
            _ if self.is_withdrawal => &mut changes.withdrawn,
            [None, Some(_)] => &mut changes.created,
            [Some(_), Some(_)] => &mut changes.changed,
            [Some(_), None] => &mut changes.deleted,
        };
        list.insert(path.to_owned());
    }
}

/// The buffer may have the sandbox's version too, and no path ends in a slash.
fn committed_key(path: &str) -> String {
    format!("{path}/")
}
