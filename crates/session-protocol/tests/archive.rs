//! Packing, and unpacking of archives that a sandbox could send.

use std::fs::{self, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use session_protocol::FailureKind;
use session_protocol::archive::{pack, unpack};
use tar::{EntryType, Header};
use tempfile::tempdir;
use walkdir::WalkDir;

/// Writes the names as they are, which `tar` itself would refuse.
fn member(kind: EntryType, name: &str, target: &str, size: u64) -> Vec<u8> {
    let mut header = Header::new_gnu();
    header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
    header.as_old_mut().linkname[..target.len()].copy_from_slice(target.as_bytes());
    header.set_entry_type(kind);
    header.set_mode(0o6755);
    header.set_size(size);
    header.set_cksum();
    header.as_bytes().to_vec()
}

fn file(name: &str) -> Vec<u8> {
    [member(EntryType::Regular, name, "", 512), vec![b'x'; 512]].concat()
}

/// Each path with its mode, links, time, and content or target.
fn contents(root: &Path) -> Vec<(PathBuf, u32, u64, i64, Vec<u8>)> {
    let entries = WalkDir::new(root).sort_by_file_name().into_iter().map(Result::unwrap);
    entries
        .map(|entry| {
            let (path, about) = (entry.path(), entry.metadata().unwrap());
            let rest = if about.is_file() { about.mtime_nsec() } else { 0 };
            let (time, content) = match fs::read_link(path) {
                Ok(target) => (0, target.into_os_string().into_encoded_bytes()),
                Err(_) => {
                    (about.mtime() * 1_000_000_000 + rest, fs::read(path).unwrap_or_default())
                }
            };
            (path.strip_prefix(root).unwrap().into(), about.mode(), about.nlink(), time, content)
        })
        .collect()
}

#[test]
fn a_folder_survives_with_its_modes_times_links_and_long_names() {
    let (from, to) = (tempdir().unwrap(), tempdir().unwrap());
    let deep = from.path().join("n".repeat(200)).join("line\nbreak");
    fs::create_dir_all(deep.join("empty")).unwrap();
    fs::write(deep.join("tool"), [0, 255, 10]).unwrap();
    fs::set_permissions(deep.join("tool"), Permissions::from_mode(0o750)).unwrap();
    symlink(deep.join("tool"), from.path().join("link")).unwrap();
    fs::File::open(&deep).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    fs::set_permissions(&deep, Permissions::from_mode(0o710)).unwrap();

    let mut archive = Vec::new();
    pack(from.path(), None, &mut archive).unwrap();
    let root = to.path().join("new");
    assert_eq!(unpack(&root, &archive[..]).unwrap().count, 0);
    assert_eq!(contents(&root), contents(from.path()));
}

#[test]
fn an_archive_that_ends_inside_a_file_leaves_the_old_one() {
    let root = tempdir().unwrap();
    fs::write(root.path().join("a"), "old").unwrap();
    let failure = unpack(root.path(), &file("a")[..700]).unwrap_err();
    assert_eq!(failure.kind, FailureKind::Invalid);
    assert_eq!(fs::read(root.path().join("a")).unwrap(), b"old");
    assert_eq!(fs::read_dir(root.path()).unwrap().count(), 1);
}

#[test]
fn an_endless_name_is_refused_and_not_read_into_memory() {
    let root = tempdir().unwrap();
    let header = member(EntryType::GNULongName, "name", "", 1 << 32);
    let mut name = io::repeat(b'a').take(64 << 20);
    let failure = unpack(root.path(), header.chain(&mut name)).unwrap_err();
    assert_eq!(failure.kind, FailureKind::Invalid);
    assert!(name.limit() > 60 << 20);
}

fn some_path() -> impl Strategy<Value = String> {
    let names = select(vec!["a", "a", "a", "b", "b", "b", "..", ".", "out", "planted", "secret"]);
    vec(names, 1..4).prop_map(|names| names.join("/"))
}

fn some_member() -> impl Strategy<Value = (EntryType, String, String, u8)> {
    use EntryType::{Char, Directory, Fifo, Link, Regular, Symlink};
    let kinds = select(vec![Regular, Regular, Directory, Symlink, Symlink, Link, Char, Fifo]);
    (kinds, some_path(), some_path(), 0..12_u8)
}

/// Cuts the file short as soon as its header has been written.
struct Shrinking<'a>(Vec<u8>, &'a Path);

impl std::io::Write for Shrinking<'_> {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        fs::write(self.1, [7; 900])?;
        self.0.write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

#[test]
fn a_file_that_shrinks_meanwhile_does_not_arrive_padded() {
    let (from, to) = (tempdir().unwrap(), tempdir().unwrap());
    let path = from.path().join("a");
    fs::write(&path, [7; 1000]).unwrap();
    let mut sent = Shrinking(Vec::new(), &path);
    assert!(pack(from.path(), Some(&["a".into()]), &mut sent).is_err());
    assert!(unpack(to.path(), &sent.0[..]).is_err());
    assert!(!to.path().join("a").exists());
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        cases: 96,
        ..Default::default()
    })]

    #[test]
    fn no_archive_touches_anything_outside(
        members in vec(some_member(), 1..12),

    ) {
        let scratch = tempdir()?;
        let top = scratch.path().canonicalize()?.join("1/2/3");
        let (root, outside) = (top.join("root"), top.join("out"));
        fs::create_dir_all(&root)?;
        fs::create_dir(&outside)?;
        fs::write(outside.join("secret"), "secret")?;
        symlink(&outside, root.join("planted"))?;
        let around = || {
            let mut all = contents(scratch.path());
            all.retain(|(path, ..)| !path.starts_with("1/2/3/root"));
            all
        };
        let before = around();

        // One archive each, so that a refused member does not hide those after it.
        for (kind, name, target, twist) in members {
            let absolute = |path: &str| format!("{}/{path}", outside.display());
            let name = if twist == 0 { absolute(&name) } else { name };
            let target = if twist == 1 { absolute(&target) } else { target };
            let archive = if kind.is_file() { file(&name) } else { member(kind, &name, &target, 0) };
            let _ = unpack(&root, &archive[..]);
        }

        prop_assert_eq!(around(), before);
        for entry in WalkDir::new(&root) {
            let entry = entry?;
            let kind = entry.file_type();
            prop_assert!(kind.is_file() || kind.is_dir() || kind.is_symlink());
            prop_assert_eq!(entry.metadata()?.mode() & 0o7000, 0);
        }
    }

    #[test]
    fn a_damaged_archive_leaves_only_whole_files(flips in vec((0..2048_usize, any::<u8>()), 0..3), cut in 0..2049_usize) {
        let root = tempdir()?;
        let mut archive = [file("a"), file("b/c")].concat();
        for (at, byte) in flips {
            archive[at] = byte;
        }
        let _ = unpack(root.path(), &archive[..cut]);
        for entry in WalkDir::new(root.path()) {
            let about = entry?.metadata()?;
            prop_assert!(about.is_dir() || about.len() == 512);
        }
    }
}
