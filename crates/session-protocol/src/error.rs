//! Why a session ended, or a call could not be made.

use std::io;

use crate::{GREETING, MAX_REQUEST};

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("the sandbox ended, or the connection to it was lost")]
    Closed,
    #[error("the connection to the sandbox failed: {0}")]
    Transport(String),
    #[error("the session broke the protocol: bad {0}")]
    Broken(&'static str),
    #[error("expected {ours:?}, but the other end said {0:?}", ours = GREETING.trim_end())]
    Greeting(String),
    #[error("the request is larger than {} MiB", MAX_REQUEST >> 20)]
    TooLarge,
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        use io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
        match error.kind() {
            UnexpectedEof | BrokenPipe | ConnectionReset => Self::Closed,
            _ => Self::Transport(format!(
                "{:.500}",
                error.to_string().replace(char::is_control, " ")
            )),
        }
    }
}
