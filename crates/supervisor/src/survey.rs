//! Reads the owners and modes of an image's files. The engine could only send all their content.

use std::io;
use std::os::unix::fs::MetadataExt;

use anyhow::Result;
use rustix::process::{getgid, getuid};
use walkdir::WalkDir;
use wire::survey::{Survey, Surveyed};

pub fn print(for_root: bool) -> Result<()> {
    let (mut survey, user) = (Survey::default(), (getuid().as_raw(), getgid().as_raw()));
    let mut walk =
        WalkDir::new("/").min_depth(1).same_file_system(true).sort_by_file_name().into_iter();
    let image = std::fs::metadata("/")?.dev();
    while let Some(entry) = walk.next() {
        // What cannot be listed is closed, and was noted as that.
        let Ok(entry) = entry else { continue };
        let (Some(path), Ok(file)) = (entry.path().to_str(), entry.metadata()) else { continue };
        // The walk has not entered a mount, so skipping it would skip the rest of its parent.
        if !(file.is_file() || file.is_dir() && file.dev() == image) {
            continue;
        }
        let (is_folder, owner, mode) = (file.is_dir(), (file.uid(), file.gid()), file.mode());
        if survey.note(&Surveyed { path, is_folder, owner, mode }, user, for_root) && is_folder {
            walk.skip_current_dir();
        }
    }
    Ok(serde_json::to_writer(io::stdout(), &survey)?)
}
