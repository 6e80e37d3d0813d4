//! What an image has in one folder. This is a stored format, versioned by the file that holds it.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, Read};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Component, Path, PathBuf};

use anyhow::{Error, Result, ensure};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

pub type Listing = BTreeMap<Name, Item>;

/// A path below the folder. As text it has a character for each byte, since it need not be UTF-8.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Name(PathBuf);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Item {
    Folder { mode: u32 },
    File { mode: u32, size: u64, digest: String },
    Link { digest: String },
}

impl Name {
    pub fn new(path: impl Into<PathBuf>) -> Result<Self> {
        let path = path.into();
        let is_plain = path.components().all(|part| matches!(part, Component::Normal(_)));
        ensure!(is_plain && path.parent().is_some(), "{} is not below a folder", path.display());
        Ok(Self(path.components().collect()))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }
}

impl TryFrom<String> for Name {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        let bytes: Result<Vec<u8>, _> = text.chars().map(u8::try_from).collect();
        Self::new(OsString::from_vec(bytes?))
    }
}

impl From<Name> for String {
    fn from(name: Name) -> Self {
        name.0.as_os_str().as_bytes().iter().copied().map(char::from).collect()
    }
}

impl Item {
    pub fn folder(mode: u32) -> Self {
        Self::Folder { mode: mode & 0o777 }
    }

    pub fn file(mode: u32, mut content: impl Read) -> io::Result<Self> {
        let mut hash = Sha256::new();
        let size = io::copy(&mut content, &mut hash)?;
        Ok(Self::File { mode: mode & 0o777, size, digest: format!("{:.32x}", hash.finalize()) })
    }

    pub fn link(target: &Path) -> Self {
        Self::Link { digest: format!("{:.32x}", Sha256::digest(target.as_os_str().as_bytes())) }
    }

    pub(crate) fn is_folder(&self) -> bool {
        matches!(self, Self::Folder { .. })
    }

    pub(crate) fn mode(&self) -> Option<u32> {
        match self {
            Self::Folder { mode } | Self::File { mode, .. } => Some(*mode),
            Self::Link { .. } => None,
        }
    }

    /// Modes do not count, since many an entrypoint runs `chmod -R` over its code.
    pub(crate) fn has_content_of(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Folder { .. }, Self::Folder { .. }) => true,
            (Self::File { digest, .. }, Self::File { digest: other, .. })
            | (Self::Link { digest }, Self::Link { digest: other }) => digest == other,
            _ => false,
        }
    }
}
