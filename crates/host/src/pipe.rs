//! The outcome of two tasks that write and read one pipe.

use std::io::{self, ErrorKind};

use anyhow::Result;

/// When one fails so does the other. The writer's error is the cause, unless all that it met was
/// the reader's absence.
pub fn outcome<W, R>(writer: Result<W>, reader: Result<R>) -> Result<(W, R)> {
    let lost_reader = |error: &anyhow::Error| {
        let mut causes = error.chain().filter_map(|cause| cause.downcast_ref::<io::Error>());
        causes.any(|cause| cause.kind() == ErrorKind::BrokenPipe)
    };
    match (writer, reader) {
        (Err(consequence), Err(cause)) if lost_reader(&consequence) => Err(cause),
        (writer, reader) => Ok((writer?, reader?)),
    }
}
