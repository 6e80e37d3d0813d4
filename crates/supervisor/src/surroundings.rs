//! What an app can have changed about its container since the last start. The runtime follows links
//! when it mounts, and reads the container's own `/etc/group`. The checks come before anything of the app's runs.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use rustix::process::{getgid, getgroups};

/// Where an image's `VOLUME` may lead through a link.
const SCRATCH: [&str; 2] = ["/run", "/tmp"];

pub fn check_groups() -> Result<()> {
    let gid = getgid();
    ensure!(
        getgroups()?.iter().all(|other| *other == gid),
        "it was given a further group; if /etc/group has a group named {}, remove that with `manage fs`",
        gid.as_raw()
    );
    Ok(())
}

pub fn check_tmpfs(tmpfs: &[&str]) -> Result<()> {
    tmpfs.iter().try_for_each(|path| {
        is_in_place(Path::new(path)).ok().filter(|is| *is).map(drop).with_context(|| {
            format!(
                "the tmpfs for {path} is elsewhere, by a link in the app's data; `manage fs rm` removes that"
            )
        })
    })
}

/// Over a volume it would blind the disk guard, and over our own folder give the app its deadline.
fn is_in_place(path: &Path) -> std::io::Result<bool> {
    let real = path.canonicalize()?;
    let is_a_mount = real.metadata()?.dev() != real.join("..").metadata()?.dev();
    Ok(is_a_mount && (real == path || SCRATCH.iter().any(|folder| real.starts_with(folder))))
}
