//! The reader of the engine's tar streams gives an entry no more content than the entry states.
#![no_main]

mod tar_input;
#[expect(dead_code, reason = "most of an entry's fields are only passed on")]
#[path = "../../crates/tarball/src/walk.rs"]
mod walk;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _refused_or_not = walk::walk(&tar_input::with_checksums(bytes)[..], |entry, content| {
        assert!(std::io::copy(content, &mut std::io::sink())? <= entry.size);
        Ok(true)
    });
});
