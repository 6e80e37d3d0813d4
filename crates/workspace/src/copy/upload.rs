//! `cp` of a folder into a sandbox.

use std::collections::HashMap;
use std::fs;
use std::io::{self, BufWriter};
use std::path::{Path, PathBuf};

use anyhow::Result;
use config::logins::SecretValues;
use session::Session;
use session_protocol::archive::{self, Treatment};
use session_protocol::{CHUNK, Skipped};
use tokio::task::spawn_blocking;
use tokio_util::io::SyncIoBridge;
use walkdir::WalkDir;

use crate::guard::withheld::{FileVerdict, Withheld};
use crate::receive::fetch::PIPE;
use crate::tree::listing::{Stamp, TreeListing};
use crate::tree::times::{self, ArrivingFile};

pub(crate) async fn folder_in(
    session: &Session,
    from: &Path,
    to: &str,
    keys: SecretValues,
) -> Result<Skipped> {
    // Usually it does not exist yet. Any other cause fails the copy itself.
    let before = session.tree(to).await.and_then(TreeListing::of_sandbox).unwrap_or_default();
    let (writer, mut reader) = tokio::io::duplex(PIPE);
    let (from, mut writer) = (from.canonicalize()?, SyncIoBridge::new(writer));
    // The writer is returned and not dropped: closing it would make a failed archive look complete.
    let packing = spawn_blocking(move || {
        let withheld = Withheld::in_folder(&from).with_keys(keys).and_below(&from, |_| true);
        let times = arrival_times(&from, &before);
        let treat = |path: &Path| {
            let found = fs::symlink_metadata(path)?;
            let verdict =
                if found.is_dir() { FileVerdict::Pass } else { withheld.judge(path, &found)? };
            let modified = times.get(path).copied();
            io::Result::Ok(match verdict {
                FileVerdict::Pass => Treatment::Add { content: None, modified },
                FileVerdict::Masked(text) => Treatment::Add { content: Some(text), modified },
                FileVerdict::Withhold(why) => Treatment::Omit(why),
            })
        };
        let out = BufWriter::with_capacity(CHUNK, &mut writer);
        (archive::pack_with(&from, None, treat, out), writer)
    });
    let pack = async { Ok(packing.await?.0?) };
    Ok(tokio::try_join!(pack, session.unpack(to, &mut reader))?.0)
}

fn arrival_times(from: &Path, before: &TreeListing) -> HashMap<PathBuf, i64> {
    let files = WalkDir::new(from).into_iter().flatten().filter(|it| it.file_type().is_file());
    let described = files.filter_map(|file| {
        let Stamp(size, modified, _) = Stamp::of(&file.metadata().ok()?);
        let old = before.stamp(file.path().strip_prefix(from).ok()?.to_str()?);
        Some((file.into_path(), modified, old.is_some_and(|it| (it.0, it.1) != (size, modified))))
    });
    let mut files: Vec<_> = described.collect();
    let arrivals = files
        .iter_mut()
        .map(|(_, modified, replaces)| ArrivingFile { modified, replaces: *replaces });
    times::arrange(arrivals.collect(), |_| times::built_in(before));
    files.into_iter().map(|(path, modified, _)| (path, modified)).collect()
}
