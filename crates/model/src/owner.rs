//! The user and group of a process or a file in a container.

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Owner {
    pub uid: u32,
    pub gid: u32,
}

impl Owner {
    pub const ROOT: Self = Self { uid: 0, gid: 0 };
    pub const PADDOCK: Self =
        Self { uid: wire::layout::PADDOCK_UID, gid: wire::layout::PADDOCK_UID };
}

impl std::fmt::Display for Owner {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{}:{}", self.uid, self.gid)
    }
}

impl std::str::FromStr for Owner {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let (uid, gid) = text.split_once(':').context("expected UID:GID")?;
        Ok(Self { uid: uid.parse()?, gid: gid.parse()? })
    }
}
