//! An image's name, read as Docker reads it.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use anyhow::{Error, Result, ensure};

pub(crate) const DOCKER_HUB: &str = "docker.io";

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Reference {
    /// A host, with or without a port.
    pub registry: String,
    pub repository: String,
    /// A tag or a digest.
    pub version: String,
}

impl Reference {
    /// Docker speaks plain HTTP to such a registry unasked.
    pub fn is_on_loopback(&self) -> bool {
        let host = self.registry.rsplit_once(':').map_or(&*self.registry, |(host, _)| host);
        host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
    }

    pub fn is_beside(&self, other: &Self) -> bool {
        (&self.registry, &self.repository) == (&other.registry, &other.repository)
    }

    pub fn at(&self, version: &str) -> Self {
        Self { version: version.to_owned(), ..self.clone() }
    }
}

impl FromStr for Reference {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (name, digest) =
            text.split_once('@').map_or((text, None), |(name, it)| (name, Some(it)));
        let (name, tag) =
            name.rsplit_once(':').filter(|it| !it.1.contains('/')).unwrap_or((name, "latest"));
        let is_host = |first: &str| first.contains(['.', ':']) || first == "localhost";
        let (registry, path) =
            name.split_once('/').filter(|it| is_host(it.0)).unwrap_or((DOCKER_HUB, name));
        let registry = registry.to_ascii_lowercase().replace("index.docker.io", DOCKER_HUB);
        let is_official = registry == DOCKER_HUB && !path.contains('/');

        let is_word = |word: &str, marks: &str| {
            word.starts_with(|first: char| first.is_ascii_alphanumeric() || first == '_')
                && word.chars().all(|it| it.is_ascii_alphanumeric() || marks.contains(it))
        };
        ensure!(
            is_word(&registry, ".-:")
                && path.split('/').all(|part| is_word(part, "._-") && part == part.to_lowercase())
                && is_word(tag, "._-")
                && digest.is_none_or(is_digest),
            "{text:?} is not an image's name, such as registry.example.com/team/app:1"
        );
        let repository = if is_official { format!("library/{path}") } else { path.to_owned() };
        Ok(Self { registry, repository, version: digest.unwrap_or(tag).to_owned() })
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mark = if is_digest(&self.version) { '@' } else { ':' };
        write!(formatter, "{}/{}{mark}{}", self.registry, self.repository, self.version)
    }
}

pub(crate) fn is_digest(text: &str) -> bool {
    let hex = text.strip_prefix("sha256:");
    hex.is_some_and(|hex| hex.len() == 64 && hex.bytes().all(|it| it.is_ascii_hexdigit()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_completed_as_docker_does() {
        let digest = format!("sha256:{}", "a".repeat(64));
        for (short, whole) in [
            ("debian", "docker.io/library/debian:latest".to_owned()),
            ("team/app:1.2", "docker.io/team/app:1.2".to_owned()),
            ("index.docker.io/debian", "docker.io/library/debian:latest".to_owned()),
            ("localhost/app", "localhost/app:latest".to_owned()),
            ("R.example.com:5000/a/b", "r.example.com:5000/a/b:latest".to_owned()),
            (&format!("r.example.com/a:1@{digest}"), format!("r.example.com/a@{digest}")),
        ] {
            assert_eq!(short.parse::<Reference>().unwrap().to_string(), whole);
        }
    }

    #[test]
    fn no_name_can_change_the_path_of_a_request() {
        for name in
            ["", "a/../b", "a?b", "a:b#c", "u@r.example.com/a", "a@sha256:../x", "A/b", "a//b"]
        {
            assert!(name.parse::<Reference>().is_err(), "{name}");
        }
    }
}
