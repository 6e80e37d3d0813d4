//! Gets the contents of files from a sandbox.

use std::io::BufReader;

use anyhow::Result;
use host::pipe;
use session::Session;
use session_protocol::Failure;
use tokio_util::io::SyncIoBridge;

use super::spool::Spool;

pub(super) const PIPE: usize = 256 << 10;
const ATTEMPTS: usize = 5;

/// The paths are relative to `folder`, and `empty` makes the spool to fill.
pub(super) async fn files(
    session: &Session,
    folder: &str,
    paths: &[String],
    empty: impl Fn() -> Result<Spool>,
) -> Result<Spool> {
    let mut spool = attempt(session, folder, paths, empty()?).await;
    // A program in the background can truncate a file just as it is read.
    for _ in 1..ATTEMPTS {
        if spool.as_ref().is_err_and(|error| error.is::<Failure>()) {
            spool = attempt(session, folder, paths, empty()?).await;
        }
    }
    spool
}

/// Follows links, and calls the file `name`.
pub(super) async fn one_file(
    session: &Session,
    path: &str,
    (name, mode): (&str, u32),
    mut spool: Spool,
) -> Result<Spool> {
    let (mut writer, reader) = tokio::io::duplex(PIPE);
    let (reader, name) = (SyncIoBridge::new(reader), name.to_owned());
    let receive = tokio::task::spawn_blocking(move || {
        spool.add(&name, reader, mode)?;
        Ok(spool)
    });
    let read = session.read(path, &mut writer).await;
    drop(writer);
    Ok(pipe::outcome(read, receive.await?)?.1)
}

async fn attempt(session: &Session, folder: &str, paths: &[String], spool: Spool) -> Result<Spool> {
    let (mut writer, reader) = tokio::io::duplex(PIPE);
    let reader = BufReader::with_capacity(PIPE, SyncIoBridge::new(reader));
    let wanted = paths.to_vec();
    let receive = tokio::task::spawn_blocking(move || spool.receive(reader, &wanted));
    let packed = session.pack(folder, Some(paths.to_vec()), &mut writer).await;
    drop(writer);
    Ok(pipe::outcome(packed, receive.await?)?.1)
}
