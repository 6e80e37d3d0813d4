//! Does in a pod what Docker's engine does from outside: it seals the network, and makes, fills, reads
//! and writes volumes. The supervisor's binary runs it, in containers that run none of an app's code.
//!
//! An app may have left anything in a volume, and may be running. So no link in one is ever followed.

mod fill;
mod groundwork;
pub mod netlink;
mod pack;
mod seal;
mod state;
#[cfg(test)]
mod tests;
mod unpack;
mod walk;

use std::io::{self, BufReader, BufWriter, ErrorKind};
use std::path::Path;

use anyhow::{Context, Result, bail};

pub use self::fill::fill_all;
pub use self::groundwork::lay;

const BUFFER: usize = 1 << 18;

/// Carries out one of `manage`'s commands, on stdin and stdout.
pub fn run(arguments: &[&str]) -> Result<()> {
    let input = BufReader::with_capacity(BUFFER, io::stdin());
    let output = BufWriter::with_capacity(BUFFER, std::fs::File::from(own_stdout()?));
    match *arguments {
        ["pack", folder, ref volumes @ ..] => pack::volumes(folder.as_ref(), volumes, output),
        ["unpack", folder, ref volumes @ ..] => unpack::volumes(folder.as_ref(), volumes, input),
        ["remove", ref volumes @ ..] => volumes.iter().try_for_each(|it| remove(it.as_ref())),
        ["read", ref files @ ..] => state::read(files, output),
        ["write", file, length] => state::write(file.as_ref(), length.parse()?, input),
        ["linked", ways] => {
            groundwork::print_linked(&serde_json::from_str::<Vec<_>>(ways)?, output)
        }
        _ => bail!("the steward has no such command"),
    }
}

/// Without the line buffer of the standard one.
fn own_stdout() -> io::Result<std::os::fd::OwnedFd> {
    rustix::stdio::stdout().try_clone_to_owned()
}

fn remove(volume: &Path) -> Result<()> {
    match std::fs::remove_dir_all(volume) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        removed => removed.with_context(|| format!("cannot remove {}", volume.display())),
    }
}
