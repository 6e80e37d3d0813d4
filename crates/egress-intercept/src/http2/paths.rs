//! Carries a request's target through h2 byte for byte.
//!
//! h2 parses `:path` as a URI, so it would refuse `?q=stars:>100` and drop what follows a `#`. Those
//! bytes are escaped in the frames that it reads from the client, and put back in those that it
//! writes to the origin. Header blocks are written anew without compression, so the length of one
//! tells nothing of how a key and the app's own text resemble each other.

use bytes::{Buf, BufMut, BytesMut};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode, percent_encode};

use super::hpack::{self, Decoder};

const UNFIT_FOR_A_URI: &AsciiSet =
    &CONTROLS.add(b' ').add(b'"').add(b'#').add(b'%').add(b'<').add(b'>').add(b'`');

const PREFACE_BYTES: usize = 24;
const FRAME_HEAD_BYTES: usize = 9;
/// Every peer takes a frame of this size, and h2 allows no larger one.
const FRAME_BYTES: usize = 16 << 10;
/// Both as it arrives and unpacked. It has room for the largest head with its keys filled in.
const MAX_BLOCK_BYTES: usize = 256 << 10;
const MAX_FIELDS: usize = 1024;

const HEADERS: u8 = 1;
const CONTINUATION: u8 = 9;
const END_STREAM: u8 = 0x01;
const END_HEADERS: u8 = 0x04;
const PADDED: u8 = 0x08;
const PRIORITY: u8 = 0x20;
const PRIORITY_BYTES: usize = 5;

pub(super) fn escape(target: &[u8]) -> Vec<u8> {
    percent_encode(target, UNFIT_FOR_A_URI).to_string().into_bytes()
}

pub(super) fn unescape(target: &[u8]) -> Vec<u8> {
    percent_decode(target).collect()
}

/// Changes each `:path` in all that a client sends. Other frames pass as they are.
pub(super) struct PathRewriter {
    change: fn(&[u8]) -> Vec<u8>,
    decoder: Decoder,
    /// How much of the preface or the current frame is still to pass.
    passing: usize,
    block: Option<Block>,
}

/// A header block that is not yet whole.
struct Block {
    stream: [u8; 4],
    /// [`END_STREAM`], if it has that.
    flags: u8,
    packed: Vec<u8>,
    /// With the heads of its frames, which may be empty.
    arrived_bytes: usize,
}

impl PathRewriter {
    pub(super) fn new(change: fn(&[u8]) -> Vec<u8>) -> Self {
        Self { change, decoder: Decoder::default(), passing: PREFACE_BYTES, block: None }
    }

    /// Takes at most one frame. Returns whether it took anything, and `None` if that is malformed.
    pub(super) fn step(&mut self, arrived: &mut BytesMut, out: &mut BytesMut) -> Option<bool> {
        if self.passing > 0 {
            let length = self.passing.min(arrived.len());
            out.put(arrived.take(length));
            self.passing -= length;
            return Some(length > 0);
        }
        let Some(&[high, middle, low, kind, flags, stream @ ..]) =
            arrived.first_chunk::<FRAME_HEAD_BYTES>()
        else {
            return Some(false);
        };
        let length = FRAME_HEAD_BYTES + u32::from_be_bytes([0, high, middle, low]) as usize;
        match (kind, &self.block) {
            (HEADERS, None) if length <= MAX_BLOCK_BYTES => {}
            (CONTINUATION, Some(block))
                if block.stream == stream && block.arrived_bytes + length <= MAX_BLOCK_BYTES => {}
            (HEADERS | CONTINUATION, _) | (_, Some(_)) => return None,
            (_, None) => {
                self.passing = length;
                return Some(true);
            }
        }
        if arrived.len() < length {
            return Some(false);
        }
        let payload = &arrived[FRAME_HEAD_BYTES..length];
        let begin =
            || Block { stream, flags: flags & END_STREAM, packed: Vec::new(), arrived_bytes: 0 };
        let block = self.block.get_or_insert_with(begin);
        block.packed.extend(if kind == HEADERS { fragment(payload, flags)? } else { payload });
        block.arrived_bytes += length;
        arrived.advance(length);
        if let Some(block) = self.block.take_if(|_| flags & END_HEADERS != 0) {
            block.write(&self.rewrite(&block.packed)?, out);
        }
        Some(true)
    }

    fn rewrite(&mut self, packed: &[u8]) -> Option<Vec<u8>> {
        let (mut plain, mut count) = (vec![hpack::NO_TABLE], 0);
        self.decoder.decode(packed, |name, value| {
            match name {
                b":path" => hpack::write_field(name, &(self.change)(value), &mut plain),
                _ => hpack::write_field(name, value, &mut plain),
            }
            count += 1;
            (plain.len() <= MAX_BLOCK_BYTES && count <= MAX_FIELDS).then_some(())
        })?;
        // Some decoders refuse a block that has nothing after its table size.
        plain.truncate(if count == 0 { 0 } else { plain.len() });
        Some(plain)
    }
}

impl Block {
    fn write(&self, mut plain: &[u8], out: &mut BytesMut) {
        let (mut kind, mut flags) = (HEADERS, self.flags);
        loop {
            let (fragment, rest) = plain.split_at(plain.len().min(FRAME_BYTES));
            out.put_uint(fragment.len() as u64, 3);
            out.put_slice(&[kind, if rest.is_empty() { flags | END_HEADERS } else { flags }]);
            out.put_slice(&self.stream);
            out.put_slice(fragment);
            if rest.is_empty() {
                return;
            }
            (plain, kind, flags) = (rest, CONTINUATION, 0);
        }
    }
}

/// Without the padding and the priority, which h2 would ignore.
fn fragment(mut payload: &[u8], flags: u8) -> Option<&[u8]> {
    let padding = if flags & PADDED != 0 { *payload.split_off_first()? } else { 0 };
    let start = if flags & PRIORITY != 0 { PRIORITY_BYTES } else { 0 };
    payload.get(start..payload.len().checked_sub(padding.into())?)
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn frame(kind: u8, flags: u8, payload: &[u8]) -> Vec<u8> {
        let length = (payload.len() as u32).to_be_bytes();
        [&length[1..], &[kind, flags, 0, 0, 0, 1], payload].concat()
    }

    fn rewritten(change: fn(&[u8]) -> Vec<u8>, frames: &[u8], piece: usize) -> Option<Vec<u8>> {
        let mut rewriter = PathRewriter { passing: 0, ..PathRewriter::new(change) };
        let (mut arrived, mut out) = (BytesMut::new(), BytesMut::new());
        for piece in frames.chunks(piece) {
            arrived.extend_from_slice(piece);
            while rewriter.step(&mut arrived, &mut out)? {}
        }
        Some(out.to_vec())
    }

    #[test]
    fn a_block_cannot_be_endless_interrupted_or_unpack_to_more_than_its_bound() {
        let open = frame(HEADERS, 0, &[0x82]);
        let large = [&b"\x40\x01a\x7f\x81\x1e"[..], &[b'x'; 3968]].concat();
        let repeated =
            |times| frame(HEADERS, END_HEADERS, &[large.clone(), vec![0xbe; times]].concat());
        assert!(rewritten(escape, &repeated(50), 999).is_some());
        for frames in [
            repeated(70),
            frame(HEADERS, END_HEADERS, &[0x82; MAX_FIELDS + 1]),
            [open.clone(), frame(CONTINUATION, 0, &[]).repeat(30_000)].concat(),
            [open.clone(), frame(0, 0, b"data")].concat(),
            [open.clone(), open].concat(),
            frame(CONTINUATION, END_HEADERS, &[0x82]),
            frame(HEADERS, END_HEADERS | PADDED, &[9, 0x82]),
        ] {
            assert_eq!(rewritten(escape, &frames, 999), None);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(6), ..Default::default() })]

        #[test]
        fn any_target_is_a_uri_on_the_way_and_itself_again_after(
            rest in vec(any::<u8>(), 0..300),
            cut: prop::sample::Index,
            piece in 1..40_usize,
        ) {
            let target = [b"/", &rest[..]].concat();
            let uri = ::http::uri::PathAndQuery::try_from(escape(&target)).unwrap();
            prop_assert_eq!(&unescape(uri.as_str().as_bytes()), &target);

            let mut block = vec![hpack::NO_TABLE];
            hpack::write_field(b":path", &target, &mut block);
            let (start, end) = block.split_at(cut.index(block.len()));
            let padded = [&[2, 0, 0, 0, 0, 16], start, &[0, 0]].concat();
            let data = frame(0, 0, &rest);
            let first = frame(HEADERS, END_STREAM | PADDED | PRIORITY, &padded);
            let sent = [first, frame(CONTINUATION, END_HEADERS, end), data.clone()].concat();
            let back = rewritten(unescape, &rewritten(escape, &sent, piece).unwrap(), piece);
            prop_assert_eq!(back, Some([frame(HEADERS, END_STREAM | END_HEADERS, &block), data].concat()));
        }

        #[test]
        fn what_is_written_for_any_block_is_read_back_the_same(block in vec(any::<u8>(), 0..12)) {
            if let Some(once) = rewritten(<[u8]>::to_vec, &frame(HEADERS, END_HEADERS, &block), 7) {
                prop_assert_eq!(rewritten(<[u8]>::to_vec, &once, 7), Some(once));
            }
        }
    }
}
