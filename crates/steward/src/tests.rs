use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use tar::{Builder, EntryType, Header};
use tempfile::TempDir;

use crate::{fill, pack, unpack};

fn claim() -> (TempDir, PathBuf) {
    let place = tempfile::tempdir().unwrap();
    let folder = place.path().join("volumes");
    fs::create_dir(&folder).unwrap();
    (place, folder)
}

fn odd_name() -> String {
    format!("line\nbreak {}", "x".repeat(200))
}

fn furnish(volume: &Path) {
    fs::create_dir_all(volume.join("deep/er")).unwrap();
    let file = volume.join("deep").join(odd_name());
    fs::write(&file, "content").unwrap();
    fs::set_permissions(&file, Permissions::from_mode(0o750)).unwrap();
    File::open(&file).unwrap().set_modified(UNIX_EPOCH + Duration::from_secs(99)).unwrap();
    fs::hard_link(&file, volume.join("twin")).unwrap();
    symlink("/etc//passwd", volume.join("link")).unwrap();
}

fn assert_furnished(volume: &Path) {
    let file = volume.join("deep").join(odd_name());
    let found = fs::metadata(&file).unwrap();
    assert_eq!((found.mode() & 0o7777, found.mtime(), found.nlink()), (0o750, 99, 2));
    assert_eq!(fs::read_to_string(volume.join("twin")).unwrap(), "content");
    assert_eq!(fs::read_link(volume.join("link")).unwrap().as_os_str(), "/etc//passwd");
    assert_eq!(volume.read_dir().unwrap().count(), 3);
    assert!(volume.join("deep/er").is_dir());
}

fn packed() -> Vec<u8> {
    let ((_place, from), mut tar) = (claim(), Vec::new());
    furnish(&from.join("a"));
    pack::volumes(&from, &["a", "never-made"], &mut tar).unwrap();
    tar
}

#[test]
fn a_volume_comes_through_with_its_links_modes_and_times() {
    let (_place, to) = claim();
    unpack::volumes(&to, &["a"], &packed()[..]).unwrap();
    assert_furnished(&to.join("a"));
}

#[test]
fn a_stream_that_is_cut_anywhere_is_an_error() {
    let tar = packed();
    for length in (0..tar.len()).step_by(256) {
        let (_place, to) = claim();
        assert!(unpack::volumes(&to, &["a"], &tar[..length]).is_err(), "{length}");
    }
}

#[test]
fn nothing_is_written_through_a_link_or_into_another_volume() {
    let cases = [
        (EntryType::Regular, "volumes/a/out/file", ""),
        (EntryType::Regular, "volumes/state/file", ""),
        (EntryType::Link, "volumes/a/stolen", "volumes/state/key"),
        (EntryType::Link, "volumes/a/stolen", "volumes/a/out/key"),
    ];
    for (kind, name, link) in cases {
        let (_place, to) = claim();
        fs::create_dir(to.join("a")).unwrap();
        fs::create_dir(to.join("state")).unwrap();
        fs::write(to.join("state/key"), "").unwrap();
        symlink("../state", to.join("a/out")).unwrap();
        let (mut tar, mut header) = (Builder::new(Vec::new()), Header::new_gnu());
        header.set_entry_type(kind);
        header.set_size(0);
        header.set_link_name_literal(link).unwrap();
        tar.append_data(&mut header, name, &[][..]).unwrap();
        assert!(unpack::volumes(&to, &["a"], &tar.into_inner().unwrap()[..]).is_err(), "{name}");
        assert!(!to.join("state/file").exists() && !to.join("a/stolen").exists(), "{name}");
    }
}

#[test]
fn only_a_volume_that_is_empty_or_half_filled_is_filled() {
    let (_place, folder) = claim();
    let [image, half, used] = ["image", "half", "used"].map(|name| folder.join(name));
    furnish(&image);
    for (volume, file) in [(&half, ".paddock-filling"), (&used, "data")] {
        fs::create_dir(volume).unwrap();
        fs::write(volume.join(file), "").unwrap();
        fs::write(volume.join("twin"), "con").unwrap();
        fill::run(&image, volume).unwrap();
    }
    assert_furnished(&half);
    assert_eq!(used.read_dir().unwrap().count(), 2);
}
