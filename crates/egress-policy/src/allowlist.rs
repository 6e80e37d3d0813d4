use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Hostname, HostnameError};

/// Exact names, sorted and without repeats. An empty list denies everything.
///
/// As text it is names between commas or line breaks, with `#` comments, and it is displayed one
/// name a line.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Allowlist(BTreeSet<Hostname>);

impl Allowlist {
    pub fn contains(&self, host: &Hostname) -> bool {
        self.0.contains(host)
    }

    /// Returns whether the name is new.
    pub fn insert(&mut self, host: Hostname) -> bool {
        self.0.insert(host)
    }

    /// Returns whether the name was listed.
    pub fn remove(&mut self, host: &Hostname) -> bool {
        self.0.remove(host)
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
