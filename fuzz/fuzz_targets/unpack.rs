//! Unpacking touches nothing beside its destination. Run it as a user who can write little.
#![no_main]

use std::fs;

use session_protocol::archive::unpack;

mod tar_input;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let outer = tempfile::tempdir().unwrap();
    let archive = tar_input::with_checksums(bytes);
    let _refused_or_not = unpack(&outer.path().join("root"), &archive[..]);
    assert_eq!(fs::read_dir(outer.path()).unwrap().count(), 1);
});
