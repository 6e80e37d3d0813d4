//! Gives an empty volume what the image has at its path. It runs as the app's user.

use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter};
use std::path::Path;
use std::thread;

use anyhow::{Context, Result, anyhow};
use rustix::fs::{Mode, OFlags};
use wire::layout::NAME_FILES;
use wire::pod::Filling;

use crate::groundwork::refuse_links;
use crate::{BUFFER, pack, unpack};

/// While it is there, the volume holds a part of the image's files and nothing else.
const UNFINISHED: &str = ".paddock-filling";

pub fn fill_all(Filling { copies, ways }: &Filling) -> Result<()> {
    copies.iter().try_for_each(|(from, volume)| run(from.as_ref(), volume.as_ref()))?;
    // The image may have brought a link into a volume that another service mounts something in.
    refuse_links(ways)
}

pub(crate) fn run(from: &Path, volume: &Path) -> Result<()> {
    fill(from, volume).with_context(|| format!("cannot copy the image's {}", from.display()))
}

fn fill(from: &Path, volume: &Path) -> Result<()> {
    // The pod of a start that was given up may still be at it.
    let turn = File::open(volume)?;
    let _has_no_locks = turn.lock();
    let marker = volume.join(UNFINISHED);
    if !marker.exists() && volume.read_dir()?.next().is_some() {
        return Ok(());
    }
    File::create(&marker)?;
    turn.sync_all()?;
    let (parent, name) = volume.parent().zip(volume.file_name()).context("it has no name")?;
    let (reader, writer) = io::pipe()?;
    thread::scope(|scope| {
        let packing = scope.spawn(|| {
            pack::folder_as(from, &name.to_string_lossy(), BufWriter::with_capacity(BUFFER, writer))
        });
        let unpacked =
            unpack::into(parent, BufReader::with_capacity(BUFFER, reader), |it| Some(it.into()));
        match packing.join().map_err(|_| anyhow!("reading it failed"))? {
            Err(error) if unpacked.is_ok() || !is_broken_pipe(&error) => Err(error),
            _ => unpacked,
        }
    })?;
    // What was copied of these is the runtime's, and no part of the image.
    for below in NAME_FILES.iter().filter_map(|file| Path::new(file).strip_prefix(from).ok()) {
        let flags = OFlags::WRONLY | OFlags::TRUNC | OFlags::NOFOLLOW;
        let _is_no_file = rustix::fs::open(volume.join(below), flags, Mode::empty());
    }
    rustix::fs::syncfs(&turn)?;
    fs::remove_file(marker)?;
    Ok(turn.sync_all()?)
}

fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::BrokenPipe)
}
