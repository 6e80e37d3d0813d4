//! What `allow` and `revoke` have made of the configured hosts.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use crate::{Allowlist, Hostname};

const HEADER: &str = "paddock host changes 1";

/// The hosts that were allowed, and those that were revoked. No host is in both.
///
/// As text it is a stored format: a header with the version, then `+host` or `-host` lines, of which
/// the last for a host holds. Blank lines mean nothing, so a file can keep room for later ones.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct HostChanges(BTreeMap<Hostname, bool>);

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ChangesError {
    #[error("it is of an unknown version; upgrade manage")]
    Version,
    #[error("line {0} is damaged")]
    Line(usize),
}

impl HostChanges {
    /// The changes that turn `configured` into `now`.
    pub fn between(configured: &Allowlist, now: &Allowlist) -> Self {
        let differs = |host: &&Hostname| configured.contains(host) != now.contains(host);
        let changed = configured.iter().chain(now.iter()).filter(differs);
        Self(changed.map(|host| (host.clone(), now.contains(host))).collect())
    }

    pub fn set(&mut self, hosts: impl IntoIterator<Item = Hostname>, is_allowed: bool) {
        self.0.extend(hosts.into_iter().map(|host| (host, is_allowed)));
    }

    pub fn allowed(&self) -> impl Iterator<Item = &Hostname> {
        self.0.iter().filter_map(|(host, is_allowed)| is_allowed.then_some(host))
    }

    pub fn revoked(&self) -> impl Iterator<Item = &Hostname> {
        self.0.iter().filter_map(|(host, is_allowed)| (!is_allowed).then_some(host))
    }

    /// Takes out each entry that `older` has too.
    pub fn forget(&mut self, older: &Self) {
        self.0.retain(|host, is_allowed| older.0.get(host) != Some(is_allowed));
    }

    pub fn take_allowed(&mut self) -> impl Iterator<Item = Hostname> {
        self.0.extract_if(.., |_, is_allowed| *is_allowed).map(|(host, _)| host)
    }

    /// The list in force.
    pub fn over<'a>(&'a self, configured: impl IntoIterator<Item = &'a Hostname>) -> Allowlist {
        let kept = configured.into_iter().filter(|host| !self.0.contains_key(host));
        kept.chain(self.allowed()).cloned().collect()
    }
}

impl FromStr for HostChanges {
    type Err = ChangesError;

    fn from_str(text: &str) -> Result<Self, ChangesError> {
        let mut lines = (1..).zip(text.lines());
        if lines.next() != Some((1, HEADER)) {
            return Err(ChangesError::Version);
        }
        let change = |line: &str| match line.split_at_checked(1)? {
            (sign @ ("+" | "-"), host) => Some((host.parse().ok()?, sign == "+")),
            _ => None,
        };
        let mut changes = Self::default();
        for (number, line) in lines.filter(|(_, line)| !line.is_empty()) {
            let (host, is_allowed) = change(line).ok_or(ChangesError::Line(number))?;
            changes.0.insert(host, is_allowed);
        }
        Ok(changes)
    }
}

impl fmt::Display for HostChanges {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(formatter, "{HEADER}")?;
        self.allowed().try_for_each(|host| writeln!(formatter, "+{host}"))?;
        self.revoked().try_for_each(|host| writeln!(formatter, "-{host}"))
    }
}
