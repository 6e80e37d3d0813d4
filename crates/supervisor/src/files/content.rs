//! Reading, replacing and removing files, in bounded memory.

use std::fs::{self, File};
use std::io::{self, BufReader, BufWriter, ErrorKind, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use memchr::memmem::Finder;
use rustix::fs::{Access, Mode, OFlags};
use rustix::io::Errno;
use session_protocol::{At, CHUNK, Failure, FailureKind, Staged};

/// Two edits of one file at once would lose one of them.
static EDITING: Mutex<()> = Mutex::new(());

pub fn read(path: &Path, output: &mut dyn Write) -> Result<(), Failure> {
    let mut file = BufReader::with_capacity(CHUNK, open_regular(path).at(path)?);
    io::copy(&mut file, output).map(drop).at(path)
}

pub fn write(path: &Path, mode: Option<u32>, input: impl Read) -> Result<(), Failure> {
    let mut input = BufReader::with_capacity(CHUNK, input);
    replace(path, mode, |file| io::copy(&mut input, file).map(drop).at(path))
}

/// Returns the number of replacements.
pub fn edit(path: &Path, old: &str, new: &str, all: bool) -> Result<u64, Failure> {
    if old.is_empty() {
        return Err(Failure::new(FailureKind::Invalid, "the text to replace is empty"));
    }
    let _alone = EDITING.lock().unwrap_or_else(PoisonError::into_inner);
    let original = open_regular(path).at(path)?;
    let refusal = |kind, why: &str| Failure::new(kind, format!("{}: {why}", path.display()));
    replace(path, None, |file| {
        match substitute(original, BufWriter::new(file), old.as_bytes(), new.as_bytes()).at(path)? {
            0 => Err(refusal(FailureKind::NoMatch, "the text to replace was not found")),
            count @ 2.. if !all => Err(refusal(
                FailureKind::SeveralMatches,
                &format!("the text to replace occurs {count} times"),
            )),
            count => Ok(count),
        }
    })
}

pub fn remove(root: &Path, paths: &[String]) -> Result<(), Failure> {
    for path in paths.iter().map(|path| root.join(path)) {
        let removed = fs::remove_file(&path).or_else(|error| match error.kind() {
            ErrorKind::IsADirectory => fs::remove_dir_all(&path).or_else(|_| {
                open_up(&path);
                fs::remove_dir_all(&path)
            }),
            ErrorKind::NotFound | ErrorKind::NotADirectory => Ok(()),
            _ => Err(error),
        });
        removed.at(path)?;
    }
    Ok(())
}

/// Makes every folder in a tree writable, as those of Go's module cache are not.
fn open_up(root: &Path) {
    let mut pending = vec![root.to_owned()];
    while let Some(folder) = pending.pop() {
        // What stays closed fails the removal, with its cause.
        let _ = fs::set_permissions(&folder, fs::Permissions::from_mode(0o700));
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        let folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        pending.extend(folders.map(|entry| entry.path()));
    }
}

/// Never waits for a FIFO's writer, and never reads a device.
pub fn open_regular(path: &Path) -> io::Result<File> {
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
    require_regular(&file.metadata()?)?;
    Ok(file)
}

fn require_regular(metadata: &fs::Metadata) -> io::Result<()> {
    match metadata.file_type() {
        kind if kind.is_file() => Ok(()),
        kind if kind.is_dir() => Err(ErrorKind::IsADirectory.into()),
        _ => Err(io::Error::new(ErrorKind::InvalidInput, "not a regular file")),
    }
}

/// Fills a new file and renames it into place. Otherwise it acts as writing to the path would: it
/// follows links, keeps the mode, and refuses a file that is not writable.
fn replace<T>(
    path: &Path,
    mode: Option<u32>,
    fill: impl FnOnce(&mut File) -> Result<T, Failure>,
) -> Result<T, Failure> {
    let target = follow_links(path).at(path)?;
    let (Some(parent), Some(name), false) =
        (target.parent(), target.file_name(), target.to_string_lossy().ends_with('/'))
    else {
        return Err(Errno::ISDIR).at(path);
    };
    let mode = match fs::metadata(&target) {
        Ok(existing) => {
            require_regular(&existing).at(path)?;
            rustix::fs::access(&target, Access::WRITE_OK).at(path)?;
            mode.or(Some(existing.permissions().mode()))
        }
        Err(error) if error.kind() == ErrorKind::NotFound => {
            fs::create_dir_all(parent).at(path)?;
            mode
        }
        Err(error) => return Err(error).at(path),
    };
    let mode = mode.map(|mode| mode & 0o777);
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    let folder = rustix::fs::open(parent, flags, Mode::empty()).at(path)?;
    let mut staged = Staged::create(folder.as_fd(), mode.unwrap_or(0o666)).at(path)?;
    let outcome = fill(&mut staged.file)?;
    if let Some(mode) = mode {
        staged.file.set_permissions(fs::Permissions::from_mode(mode)).at(path)?;
    }
    staged.commit(name).at(path)?;
    Ok(outcome)
}

/// Unlike `canonicalize`, this also follows a link to a file that does not exist yet.
fn follow_links(path: &Path) -> io::Result<PathBuf> {
    let mut path = path.to_owned();
    for _ in 0..40 {
        let Ok(target) = fs::read_link(&path) else { return Ok(path) };
        path.pop();
        path.push(target);
    }
    Err(Errno::LOOP.into())
}

fn substitute(
    mut input: impl Read,
    mut output: impl Write,
    old: &[u8],
    new: &[u8],
) -> io::Result<u64> {
    let finder = Finder::new(old);
    let (mut window, mut count) = (Vec::new(), 0);
    while input.by_ref().take(CHUNK.max(old.len()) as u64).read_to_end(&mut window)? > 0 {
        let mut done = 0;
        for start in finder.find_iter(&window) {
            output.write_all(&window[done..start])?;
            output.write_all(new)?;
            done = start + old.len();
            count += 1;
        }
        // The last few bytes may be the start of a match.
        let settled = done.max(window.len().saturating_sub(old.len() - 1));
        output.write_all(&window[done..settled])?;
        window.drain(..settled);
    }
    output.write_all(&window)?;
    output.flush()?;
    Ok(count)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn substitution_across_chunks_equals_that_of_the_whole(
            short in 0..12_usize, middle in "[ab]{0,24}", old in "[ab]{1,4}", new in "[abc]{0,3}",
        ) {
            let text = "-".repeat(CHUNK - short) + &middle;
            let mut output = Vec::new();
            let count = substitute(text.as_bytes(), &mut output, old.as_bytes(), new.as_bytes())?;
            prop_assert_eq!(count, text.matches(&old).count() as u64);
            prop_assert!(output == text.replace(&old, &new).into_bytes());
        }
    }
}
