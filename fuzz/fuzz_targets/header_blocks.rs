//! Whatever frames a client of HTTP/2 sends, what is made of them is read back as it was written.
#![no_main]
#![allow(dead_code, reason = "only a part of each module is used")]

#[path = "../../crates/egress-intercept/src/http2/hpack.rs"]
mod hpack;
#[path = "../../crates/egress-intercept/src/http2/paths.rs"]
mod paths;

use bytes::BytesMut;

fn rewritten(sent: &[u8]) -> Option<BytesMut> {
    let mut rewriter = paths::PathRewriter::new(|path| paths::unescape(&paths::escape(path)));
    let (mut arrived, mut out) = (BytesMut::from(sent), BytesMut::new());
    while rewriter.step(&mut arrived, &mut out)? {}
    Some(out)
}

libfuzzer_sys::fuzz_target!(|frames: &[u8]| {
    let Some(once) = rewritten(&[b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", frames].concat()) else {
        return;
    };
    // Unpacking can make a block too long to be read again.
    assert!(rewritten(&once).map_or(once.len() > 200_000, |twice| twice == once));
});
