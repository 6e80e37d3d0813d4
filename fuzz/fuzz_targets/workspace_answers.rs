//! What a sandbox lists is a tree of plain names, and only whole files come of what it sends.
#![no_main]
#![expect(dead_code, reason = "the host's half of these modules is not run")]

#[path = "../../crates/workspace/src/tree/baseline.rs"]
mod baseline;
#[path = "../../crates/workspace/src/tree/buffer.rs"]
mod buffer;
#[path = "../../crates/workspace/src/tree/listing.rs"]
mod listing;
mod tar_input;

use std::io;
use std::path::{Component, Path};

use listing::{TreeListing, parents};
use serde_json::json;
use session_protocol::Entry;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let entries = bytes.split(|byte| *byte == b'\n').filter_map(entry).collect();
    let listing = TreeListing::of_sandbox(entries).unwrap_or_default();
    for (path, _) in listing.iter() {
        assert!(Path::new(path).components().all(|part| matches!(part, Component::Normal(_))));
        assert!(parents(path).all(|parent| listing.is_folder(parent)));
    }

    let wanted = ["a", "b/c"].map(String::from);
    let Ok(buffer) =
        buffer::FileBuffer::new().unwrap().receive(&tar_input::with_checksums(bytes)[..], &wanted)
    else {
        return;
    };
    for (path, piece) in wanted.iter().filter_map(|path| Some((path, buffer.get(path)?))) {
        assert_eq!(io::copy(&mut buffer.read(path).unwrap(), &mut io::sink()).unwrap(), piece.size);
    }
});

/// The first byte gives the kind and the owner's permissions, and the rest the path.
fn entry(line: &[u8]) -> Option<Entry> {
    let (first, path) = line.split_first()?;
    let kind = ["file", "directory", "link", "other"][usize::from(first % 4)];
    let fields = json!({
        "path": String::from_utf8_lossy(path), "kind": kind, "mode": u32::from(*first) << 1,
        "size": 0, "modified_ns": 0, "changed_ns": 0, "link": "x",
    });
    Some(serde_json::from_value(fields).unwrap())
}
