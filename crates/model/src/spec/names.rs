//! Names and paths, each checked once, whether it comes from a flag, a file or a record.

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use anyhow::{Error, Result, ensure};
use wire::layout::{DATA_DIR, GATE_FILE, PROGRAMS_DIR};

use super::text_form::serde_as_text;

macro_rules! checked_text {
    ($(#[$doc:meta])* $name:ident, $check:ident) => {
        $(#[$doc])*
        #[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(String);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl FromStr for $name {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self> {
                $check(text).map(Self)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.pad(&self.0)
            }
        }

        serde_as_text!($name);
    };
}

checked_text!(
    /// It has no `_`, which therefore ends it in the name of every resource.
    InstanceName,
    instance_name
);
checked_text!(
    /// The name of a service, network, volume or forward. It never starts with `_`.
    ServiceName,
    service_name
);
checked_text!(VariableName, variable_name);
checked_text!(ImageName, image_name);
checked_text!(
    /// What the platform calls one of its container runtimes.
    RuntimeName,
    service_name
);
checked_text!(
    /// An absolute, normalised path in a container that is safe to mount something on.
    MountPath,
    mount_path
);

impl InstanceName {
    pub fn project(&self) -> String {
        format!("paddock-{self}")
    }

    /// The name of one of its containers, networks or volumes.
    pub fn resource(&self, part: impl fmt::Display) -> String {
        format!("paddock-{self}_{part}")
    }
}

impl ServiceName {
    pub fn app() -> Self {
        Self("app".to_owned())
    }

    pub fn default_network() -> Self {
        Self("default".to_owned())
    }
}

impl MountPath {
    pub fn data_dir() -> Self {
        Self(DATA_DIR.to_owned())
    }

    pub fn roots_home() -> Self {
        Self("/root".to_owned())
    }

    /// Where every service gets a tmpfs.
    pub fn scratch_dirs() -> [Self; 2] {
        [Self("/tmp".to_owned()), Self("/run".to_owned())]
    }

    /// Whether this is `folder` or lies under it.
    pub fn is_within(&self, folder: &Self) -> bool {
        Path::new(&self.0).starts_with(&folder.0)
    }
}

fn instance_name(text: &str) -> Result<String> {
    let allowed = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-';
    ensure!(
        (1..=40).contains(&text.len()) && text.chars().all(allowed) && !text.starts_with('-'),
        "a name is 1 to 40 lower-case letters, digits and inner hyphens, such as `my-app`"
    );
    Ok(text.to_owned())
}

fn service_name(text: &str) -> Result<String> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "_.-".contains(c);
    ensure!(
        text.len() <= 63
            && text.starts_with(|c: char| c.is_ascii_alphanumeric())
            && text.chars().all(allowed),
        "{text:?} is not a name: use up to 63 letters, digits, `_`, `.` and `-`"
    );
    Ok(text.to_owned())
}

fn variable_name(text: &str) -> Result<String> {
    // The text is left out of the message, since `KEY=secret` is the usual mistake.
    ensure!(
        text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
            && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_'),
        "expected a variable's name alone (letters, digits and `_`), such as MODEL_API_KEY"
    );
    Ok(text.to_owned())
}

fn image_name(text: &str) -> Result<String> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || "_.-/:@".contains(c);
    ensure!(
        text.len() <= 512
            && text.starts_with(|c: char| c.is_ascii_alphanumeric())
            && text.chars().all(allowed)
            && !text.contains(".."),
        "{text:?} is not an image name such as my-app:latest"
    );
    Ok(text.to_owned())
}

fn mount_path(text: &str) -> Result<String> {
    ensure!(text.starts_with('/'), "{text:?} must be an absolute path in the container");
    let parts: Vec<&str> = text.split('/').filter(|part| !["", "."].contains(part)).collect();
    ensure!(
        text.len() <= 1024
            && !parts.contains(&"..")
            && !text.contains(|c: char| c.is_control() || c == ':'),
        "{text:?} must not hold `..`, `:` or control characters"
    );
    let path = format!("/{}", parts.join("/"));
    let reserved = ["/proc", "/sys", "/dev", PROGRAMS_DIR, GATE_FILE];
    ensure!(
        !parts.is_empty() && !reserved.iter().any(|folder| Path::new(&path).starts_with(folder)),
        "nothing can be mounted at {path}: name a folder of the app's own"
    );
    Ok(path)
}

impl VariableName {
    /// The variable that holds a program's key of this name.
    pub fn as_given(&self) -> Self {
        Self(format!("PADDOCK_KEY_{self}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn instance_names_cannot_run_into_a_resource_suffix() {
        for name in ["", "a_b", "A", "-a", "a b", "a/b", "é", &"a".repeat(41)] {
            assert!(name.parse::<InstanceName>().is_err(), "{name}");
        }
        assert_eq!("7-a".parse::<InstanceName>().unwrap().resource("home"), "paddock-7-a_home");
    }

    #[test]
    fn mount_paths_are_normalised_before_they_are_judged() {
        assert_eq!("//app/./data/".parse::<MountPath>().unwrap().as_str(), "/app/data");
        assert!("/devices".parse::<MountPath>().is_ok());
        for path in ["/", "/.", "app", "/a/../proc", "//proc/1", "/./.paddock/x", "/a:ro", "/a\n"] {
            assert!(path.parse::<MountPath>().is_err(), "{path}");
        }
    }

    #[test]
    fn image_names_cannot_steer_an_api_path_or_a_flag() {
        for name in ["../containers/x", "a/../../info", "a?b", "a#b", "-x", ""] {
            assert!(name.parse::<ImageName>().is_err(), "{name}");
        }
    }

    #[test]
    fn a_value_typed_for_a_name_is_not_echoed() {
        let error = "KEY=hunter2".parse::<VariableName>().unwrap_err();
        assert!(!error.to_string().contains("hunter2"));
    }
}
