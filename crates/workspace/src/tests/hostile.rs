//! Answers that no honest supervisor gives.

use std::io::{self, Read};
use std::path::{Component, Path};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::json;
use session_protocol::{Entry, EntryKind, Failure, FailureKind, FileOperation, Listed};
use tar::{EntryType, Header};

use super::{Pair, stand_in};
use crate::tree::buffer::FileBuffer;
use crate::tree::listing::{TreeListing, parents};

fn entry(path: &str, kind: EntryKind) -> Entry {
    let fields = json!({
        "path": path, "kind": kind, "size": 0, "mode": 0o755,
        "modified_ns": 0, "changed_ns": 0, "link": "x",
    });
    serde_json::from_value(fields).unwrap()
}

fn header(name: &str, kind: EntryType, size: u64) -> Vec<u8> {
    let mut header = Header::new_gnu();
    header.set_path(name).unwrap();
    header.set_entry_type(kind);
    header.set_mode(0o644);
    header.set_size(size);
    header.set_cksum();
    header.as_bytes().to_vec()
}

/// The archive goes on for ever after this beginning.
fn refusal(beginning: &[u8]) -> String {
    let endless = beginning.chain(io::repeat(0));
    FileBuffer::new().unwrap().receive(endless, &["a".into()]).err().unwrap().to_string()
}

#[test]
fn a_path_that_leads_out_fails_the_whole_listing() {
    for path in ["../x", "/etc/x", "a/../../x", "", ".", "a//b", "a/", "a\0b"] {
        let listing = TreeListing::of_sandbox(vec![
            entry("a", EntryKind::Directory),
            entry(path, EntryKind::File),
        ]);
        assert!(listing.is_err(), "{path:?}");
    }
}

#[tokio::test]
async fn a_watched_listing_is_checked_like_any_other_and_repeats_no_folder() {
    let (file, again) =
        (json!(Listed::Entry(entry("a", EntryKind::File))), json!({"unchanged": ""}));
    let leading_out = json!(Listed::Entry(entry("../x", EntryKind::File)));
    for (second, refusal) in
        [(format!("{again}\n{again}"), "reply"), (leading_out.to_string(), "impossible path")]
    {
        let (mut pair, first) = (Pair::new("").await, file.to_string());
        pair.session = stand_in(move |operation, _, output| {
            let FileOperation::WatchedTree(query) = operation else {
                return Err(Failure::new(FailureKind::Other, "only lists"));
            };
            writeln!(output, "{}", query.known.map_or(&first, |_| &second)).unwrap();
            Ok(json!(query.known.unwrap_or(0) + 1))
        })
        .await;
        pair.mirror.watch();
        for expected in ["only lists", refusal] {
            let error = pair.mirror.apply_back(&pair.session).await.err().unwrap();
            assert!(format!("{error:#}").contains(expected), "{error:#}");
        }
    }
}

#[test]
fn an_archive_that_is_endless_or_holds_other_files_is_refused() {
    let file = header("a", EntryType::Regular, 0);
    assert!(refusal(&header("b", EntryType::Regular, 0)).contains("unasked"));
    assert!(refusal(&[&file[..], &file].concat()).contains("unasked"));
    assert!(refusal(&header("a", EntryType::Regular, 1 << 40)).contains("more than 2 GiB"));
    assert!(
        refusal(&header("a", EntryType::GNULongName, 1 << 40)).contains("more than it announced")
    );
    assert!(refusal(&header("a", EntryType::Symlink, 1 << 40)).contains("more than it announced"));
    assert!(refusal(&file).contains("more than it announced"));
}

#[test]
fn a_file_that_is_cut_short_is_refused() {
    let archive = [header("a", EntryType::Regular, 9), b"half".to_vec()].concat();
    let error = FileBuffer::new().unwrap().receive(&archive[..], &["a".into()]).err().unwrap();
    assert_eq!(error.to_string(), "\"a\" was cut short");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..Default::default() })]

    #[test]
    fn an_accepted_listing_is_a_tree_of_plain_names(
        entries in prop::collection::vec((r"[ab.]{1,2}(/[ab.]{0,2}){0,2}", 0..3usize), 0..8),
    ) {
        let kinds = [EntryKind::Directory, EntryKind::File, EntryKind::Link];
        let entries = entries.iter().map(|(path, kind)| entry(path, kinds[*kind])).collect();
        let listing = TreeListing::of_sandbox(entries).unwrap_or_default();
        for (path, _) in listing.iter() {
            prop_assert!(Path::new(path).components().all(|it| matches!(it, Component::Normal(_))));
            prop_assert!(parents(path).all(|parent| listing.is_folder(parent)));
        }
    }

    #[test]
    fn a_damaged_archive_yields_only_whole_files(at in 0..1024usize, byte: u8, length in 0..1536usize) {
        let mut archive = [header("a", EntryType::Regular, 300), vec![7; 512], vec![0; 512]].concat();
        archive[at] = byte;
        if let Ok(buffer) = FileBuffer::new().unwrap().receive(&archive[..length], &["a".into()])
            && let Ok(mut content) = buffer.read("a")
        {
            prop_assert_eq!(io::copy(&mut content, &mut io::sink()).unwrap(), 300);
        }
    }
}
