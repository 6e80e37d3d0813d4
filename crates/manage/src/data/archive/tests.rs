use std::ffi::OsStr;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::Result;
use model::spec::Size;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tar::EntryType::{self, Char, Directory, Fifo, GNULongName, Link, Regular, Symlink};
use wire::disk::Amount;

use super::*;

const ROOMY: Amount = Amount { bytes: u64::MAX, files: u64::MAX };

fn entry(kind: EntryType, path: impl AsRef<Path>, link: &str) -> VolumeEntry {
    VolumeEntry {
        volume: "home".to_owned(),
        path: path.as_ref().to_owned(),
        kind,
        size: if kind == Regular { 5 } else { 0 },
        link: link.into(),
        mode: 0o2750,
        owner: (3_000_000_000, 999),
        modified: 1_700_000_000,
    }
}

fn manifest(volumes: &[&str]) -> Manifest {
    Manifest::new(volumes.iter().map(|name| (name.to_string(), BTreeMap::new())).collect())
}

fn written(manifest: &Manifest, entries: &[VolumeEntry]) -> Vec<u8> {
    let mut bytes = Vec::new();
    let mut writer = ArchiveWriter::new(&mut bytes, manifest).unwrap();
    for entry in entries {
        writer.add(entry, b"hello".as_slice()).unwrap();
    }
    writer.finish().unwrap();
    bytes
}

fn read(input: impl Read) -> Result<Vec<VolumeEntry>> {
    let mut entries = Vec::new();
    ArchiveReader::new(input)?.for_each(
        ArchiveLimits::new(Some(Size::mebibytes(20 << 10)), ROOMY),
        |entry, _| {
            entries.push(entry);
            Ok(())
        },
    )?;
    Ok(entries)
}

fn refusal(manifest: &Manifest, entries: &[VolumeEntry]) -> String {
    format!("{:#}", read(written(manifest, entries).as_slice()).unwrap_err())
}

fn sample() -> Vec<VolumeEntry> {
    let long = "n".repeat(200);
    vec![
        entry(Directory, "", ""),
        entry(Directory, &long, ""),
        entry(Regular, format!("{long}/{long}"), ""),
        entry(Link, "again", &format!("{long}/{long}")),
        entry(Regular, OsStr::from_bytes(b"not \xff text\n"), ""),
        entry(Symlink, "odd", "./a//b/../"),
        entry(Symlink, "far", &format!("/{long}//.")),
        entry(Fifo, "pipe", ""),
    ]
}

#[test]
fn names_links_owners_and_modes_come_back_exactly() {
    let back = read(written(&manifest(&["home"]), &sample()).as_slice()).unwrap();
    // Paths compare equal across `//`, and their text does not.
    assert_eq!(format!("{back:?}"), format!("{:?}", sample()));
}

#[test]
fn nothing_can_be_written_through_a_link() {
    let (top, link) = (entry(Directory, "", ""), entry(Symlink, "a", "/volumes/state"));
    let (folder, file) = (entry(Directory, "a", ""), entry(Regular, "a/instance.json", ""));
    for entries in [&[top.clone(), link.clone(), file.clone()][..], &[top, folder, link, file]] {
        assert!(refusal(&manifest(&["home"]), entries).contains("does not follow the folder"));
    }
}

#[test]
fn the_entries_must_be_those_of_the_manifest() {
    let top = entry(Directory, "", "");
    for (volumes, entries, reason) in [
        (&["other"][..], vec![top.clone()], "not in the manifest"),
        (&["home", "other"], vec![top.clone()], "a volume is missing"),
        (&["home"], vec![top.clone(), top.clone()], "a volume is one folder"),
        (&["home"], vec![entry(Symlink, "", "/")], "a volume is one folder"),
        (&["home"], vec![top.clone(), entry(Char, "null", "")], "only files, folders"),
        (&["home"], vec![top, entry(Link, "a", "../state/a")], "not in a volume"),
        (&["../x"], vec![], "not a volume's name"),
        (&[".."], vec![], "not a volume's name"),
    ] {
        let refusal = refusal(&manifest(volumes), &entries);
        assert!(refusal.contains(reason), "{refusal}");
    }
}

#[test]
fn a_later_format_is_named() {
    assert!(refusal(&Manifest { version: 2, ..manifest(&[]) }, &[]).contains("has version 2"));
}

#[test]
fn an_endless_name_is_not_read_into_memory() {
    let mut header = tar::Header::new_gnu();
    header.set_entry_type(GNULongName);
    header.set_size(1 << 40);
    header.set_cksum();
    let start = written(&manifest(&[]), &[]);
    let input = start[..1024].chain(header.as_bytes().as_slice()).chain(io::repeat(b'a'));
    assert!(format!("{:#}", read(input).unwrap_err()).contains("larger than 1 MiB"));
}

/// An archive's start, then `header` without end.
fn endless(kind: EntryType, path: &str, size: u64) -> impl Read {
    struct Cycle(tar::Header, usize);
    impl Read for Cycle {
        fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
            let count = (&self.0.as_bytes()[self.1 % 512..]).read(buffer)?;
            self.1 += count;
            Ok(count)
        }
    }
    let mut header = tarball::header(model::Owner::ROOT, kind, 0o600);
    header.set_path(path).unwrap();
    header.set_size(size);
    header.set_cksum();
    let start = written(&manifest(&["home"]), &[entry(Directory, "", "")]);
    io::Cursor::new(start).take(1536).chain(Cycle(header, 0))
}

#[test]
fn what_is_past_a_limit_is_refused_by_its_header() {
    for (kind, path, size, reason) in [
        (Regular, "volumes/home/a", 1 << 40, "more than the 20.00 GiB that an import may have"),
        (Directory, "volumes/home/a", u64::MAX >> 1, "more than the 20.00 GiB"),
        (Regular, "volumes/state/audit.jsonl", 150 << 20, "its audit is larger than 8 MiB"),
        (GNULongName, "name", 0, "headers go on too long"),
    ] {
        let refusal = format!("{:#}", read(endless(kind, path, size)).unwrap_err());
        assert!(refusal.contains(reason), "{refusal}");
    }
}

#[test]
fn endless_entries_are_refused_ahead_and_a_good_archive_is_passed_on_whole() {
    let limits = ArchiveLimits::new(None, Amount { files: 1000, ..ROOMY });
    let refusal = limits.look_ahead(endless(Regular, "volumes/home/a", 0)).err().unwrap();
    assert!(refusal.to_string().contains("1000 entries that the engine's disk has room for"));
    let good = written(&manifest(&["home"]), &sample());
    assert_eq!(read(limits.look_ahead(good.as_slice()).unwrap()).unwrap(), sample());
}

/// The entry that an engine's stream holds, given the extended header before it.
fn from_engine(records: &[(&str, &[u8])]) -> Result<VolumeEntry> {
    let mut tar = tar::Builder::new(Vec::new());
    tar.append_pax_extensions(records.iter().copied())?;
    let mut header = tarball::header(model::Owner::ROOT, Regular, 0o600);
    tar.append_data(&mut header, "volumes/home/stand-in", b"hello".as_slice())?;
    let mut found = Vec::new();
    for_each_entry(tar.into_inner()?.as_slice(), |entry, _| {
        found.push(entry);
        Ok(())
    })?;
    Ok(found.remove(0))
}

#[test]
fn a_name_cannot_pass_for_a_part_of_its_header() {
    let name = b"volumes/home/\xff\n9 uid=77\n";
    let entry = from_engine(&[("path", name), ("size", b"5"), ("gid", b"3000000000")]).unwrap();
    assert_eq!(entry.path.as_os_str().as_bytes(), b"\xff\n9 uid=77\n");
    assert_eq!((entry.size, entry.owner), (5, (0, 3_000_000_000)));
    assert!(from_engine(&[("size", u64::MAX.to_string().as_bytes())]).is_err());
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), ..Default::default() })]

    #[test]
    fn any_change_or_cut_is_noticed(at: prop::sample::Index, flip in 1..=u8::MAX) {
        let mut bytes = written(&manifest(&["home"]), &sample());
        let at = at.index(bytes.len());
        prop_assert!(read(&bytes[..at]).is_err());
        bytes[at] ^= flip;
        prop_assert!(read(bytes.as_slice()).is_err());
    }
}
