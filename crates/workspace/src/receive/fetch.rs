//! Gets the contents of files from a sandbox.

use std::io::BufReader;

use anyhow::Result;
use host::pipe;
use session::Session;
use session_protocol::Failure;
use tokio_util::io::SyncIoBridge;

use crate::tree::buffer::FileBuffer;

pub(crate) const PIPE: usize = 256 << 10;
const ATTEMPTS: usize = 5;

/// The paths are relative to `folder`. `empty` makes a new buffer for each attempt.
pub(crate) async fn files(
    session: &Session,
    folder: &str,
    paths: &[String],
    empty: impl Fn() -> Result<FileBuffer>,
) -> Result<FileBuffer> {
    let mut buffer = attempt(session, folder, paths, empty()?).await;
    // A program in the background can truncate a file just as it is read.
    for _ in 1..ATTEMPTS {
        if buffer.as_ref().is_err_and(|error| error.is::<Failure>()) {
            buffer = attempt(session, folder, paths, empty()?).await;
        }
    }
    buffer
}

/// Follows links, and calls the file `name`.
pub(crate) async fn one_file(
    session: &Session,
    path: &str,
    (name, mode): (&str, u32),
    mut buffer: FileBuffer,
) -> Result<FileBuffer> {
    let (mut writer, reader) = tokio::io::duplex(PIPE);
    let (reader, name) = (SyncIoBridge::new(reader), name.to_owned());
    let receive = tokio::task::spawn_blocking(move || {
        buffer.add(&name, reader, mode)?;
        Ok(buffer)
    });
    let read = session.read(path, &mut writer).await;
    drop(writer);
    Ok(pipe::outcome(read, receive.await?)?.1)
}

async fn attempt(
    session: &Session,
    folder: &str,
    paths: &[String],
    buffer: FileBuffer,
) -> Result<FileBuffer> {
    let (mut writer, reader) = tokio::io::duplex(PIPE);
    let reader = BufReader::with_capacity(PIPE, SyncIoBridge::new(reader));
    let wanted = paths.to_vec();
    let receive = tokio::task::spawn_blocking(move || buffer.receive(reader, &wanted));
    let packed = session.pack(folder, Some(paths.to_vec()), &mut writer).await;
    drop(writer);
    Ok(pipe::outcome(packed, receive.await?)?.1)
}
