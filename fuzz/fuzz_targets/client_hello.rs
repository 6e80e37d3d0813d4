//! The server name does not depend on how the bytes were cut into segments.
#![no_main]

use egress_policy::{HelloReader, Hostname};

fn name<'a>(mut segments: impl Iterator<Item = &'a [u8]>) -> Option<Hostname> {
    let mut reader = HelloReader::default();
    segments.find_map(|segment| reader.push(segment).transpose())?.ok()
}

libfuzzer_sys::fuzz_target!(|hello: &[u8]| {
    assert_eq!(name([hello].into_iter()), name(hello.chunks(7)));
});
