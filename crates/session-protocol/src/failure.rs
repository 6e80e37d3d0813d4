//! Why a call failed, in a form that crosses the session.

use std::io::{self, ErrorKind};
use std::path::Path;

use serde::{Deserialize, Serialize};

/// An operation that the sandbox could not carry out.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
#[non_exhaustive]
pub struct Failure {
    pub kind: FailureKind,
    pub message: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum FailureKind {
    NotFound,
    IsDirectory,
    NotDirectory,
    PermissionDenied,
    /// An edit's text does not occur.
    NoMatch,
    /// An edit's text occurs more than once.
    SeveralMatches,
    /// A bad pattern or archive, or a file that is not a regular one.
    Invalid,
    /// The sandbox was stopped, or has reached its deadline.
    Ended,
    #[serde(other)]
    Other,
}

impl Failure {
    pub fn new(kind: FailureKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }
}

/// Names the path that an I/O error is about.
pub trait At<T> {
    fn at(self, path: impl AsRef<Path>) -> Result<T, Failure>;
}

impl<T, E: Into<io::Error>> At<T> for Result<T, E> {
    fn at(self, path: impl AsRef<Path>) -> Result<T, Failure> {
        self.map_err(|error| {
            let error = error.into();
            let (kind, cause) = match error.kind() {
                ErrorKind::NotFound => (FailureKind::NotFound, "not found".into()),
                ErrorKind::IsADirectory => (FailureKind::IsDirectory, "is a directory".into()),
                ErrorKind::NotADirectory => (FailureKind::NotDirectory, "not a directory".into()),
                ErrorKind::PermissionDenied => {
                    (FailureKind::PermissionDenied, "permission denied".into())
                }
                ErrorKind::ReadOnlyFilesystem => {
                    (FailureKind::PermissionDenied, "permission denied (read-only)".into())
                }
                ErrorKind::InvalidInput | ErrorKind::InvalidData | ErrorKind::InvalidFilename => {
                    (FailureKind::Invalid, error.to_string())
                }
                _ => (FailureKind::Other, error.to_string()),
            };
            Failure::new(kind, format!("{:.4096}: {cause}", path.as_ref().to_string_lossy()))
        })
    }
}
