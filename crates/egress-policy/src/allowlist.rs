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
    /// The items between commas or spaces.
    pub fn split(text: &str) -> Result<Vec<Self>, HostnameError> {
        let read = |word: &str| match word.strip_prefix('@') {
            Some(file) => Ok(Self::File(file.into())),
            None => Hostname::typed(word).map(Self::Host),
        };
        Self::words(text).map(read).collect()
    }

    /// The same unread, without the dashes, brackets and quotes of a list from another format.
    pub fn words(text: &str) -> impl Iterator<Item = &str> {
        fn bare(text: &str) -> &str {
            text.trim_matches(|it: char| it.is_whitespace() || "[]\"'".contains(it))
        }
        let items = text.split([',', '\n']).map(|item| bare(item).trim_start_matches("- "));
        // A file's name may hold spaces.
        let words =
            items.flat_map(|it| it.split(|c: char| c.is_whitespace() && !it.starts_with('@')));
        words.map(bare).filter(|word| !word.is_empty())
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
