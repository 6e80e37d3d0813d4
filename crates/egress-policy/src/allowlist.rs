use std::collections::BTreeSet;
use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Hostname, HostnameError};

/// Exact names, sorted and without repeats. An empty list denies everything.
///
/// As text it is names between commas or line breaks, with `#` comments, and it is displayed one
/// name a line.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Allowlist(BTreeSet<Hostname>);

/// One item of a list as users give it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum ListItem {
    Host(Hostname),
    /// `@FILE`, which holds an [`Allowlist`].
    File(PathBuf),
}

impl ListItem {
    /// The items between commas.
    pub fn split(text: &str) -> Result<Vec<Self>, HostnameError> {
        let items = text.split(',').map(str::trim).filter(|item| !item.is_empty());
        let read = |item: &str| match item.strip_prefix('@') {
            Some(file) => Ok(Self::File(file.into())),
            None => item.parse().map(Self::Host),
        };
        items.map(read).collect()
    }
}

impl Allowlist {
    pub fn contains(&self, host: &Hostname) -> bool {
        self.0.contains(host)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Hostname> {
        self.0.iter()
    }
}

impl FromIterator<Hostname> for Allowlist {
    fn from_iter<Hosts: IntoIterator<Item = Hostname>>(hosts: Hosts) -> Self {
        Self(hosts.into_iter().collect())
    }
}

impl FromStr for Allowlist {
    type Err = HostnameError;

    fn from_str(text: &str) -> Result<Self, HostnameError> {
        text.trim_start_matches('\u{feff}')
            .lines()
            .flat_map(|line| line.split_once('#').map_or(line, |(names, _)| names).split(','))
            .map(str::trim)
            .filter(|entry| !entry.is_empty())
            .map(str::parse)
            .collect()
    }
}

impl fmt::Display for Allowlist {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.iter().try_for_each(|host| writeln!(formatter, "{host}"))
    }
}
