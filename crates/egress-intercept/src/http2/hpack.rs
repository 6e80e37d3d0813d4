//! Reads header blocks (RFC 7541), and writes them without compression. h2 keeps its own decoder
//! private, and those of other crates cannot be stopped in the middle of a block that is too large.

use std::collections::VecDeque;

use httlib_huffman::DecoderSpeed;

/// Begins a block by saying that the table is unused, which suits whatever size a peer asks for.
pub(super) const NO_TABLE: u8 = 0x20;
const MAX_TABLE_BYTES: usize = 4096;
const ENTRY_OVERHEAD: usize = 32;

#[rustfmt::skip]
const STATIC_TABLE: [(&str, &str); 61] = [
    (":authority", ""), (":method", "GET"), (":method", "POST"), (":path", "/"),
    (":path", "/index.html"), (":scheme", "http"), (":scheme", "https"), (":status", "200"),
    (":status", "204"), (":status", "206"), (":status", "304"), (":status", "400"),
    (":status", "404"), (":status", "500"), ("accept-charset", ""),
    ("accept-encoding", "gzip, deflate"), ("accept-language", ""), ("accept-ranges", ""),
    ("accept", ""), ("access-control-allow-origin", ""), ("age", ""), ("allow", ""),
    ("authorization", ""), ("cache-control", ""), ("content-disposition", ""),
    ("content-encoding", ""), ("content-language", ""), ("content-length", ""),
    ("content-location", ""), ("content-range", ""), ("content-type", ""), ("cookie", ""),
    ("date", ""), ("etag", ""), ("expect", ""), ("expires", ""), ("from", ""), ("host", ""),
    ("if-match", ""), ("if-modified-since", ""), ("if-none-match", ""), ("if-range", ""),
    ("if-unmodified-since", ""), ("last-modified", ""), ("link", ""), ("location", ""),
    ("max-forwards", ""), ("proxy-authenticate", ""), ("proxy-authorization", ""), ("range", ""),
    ("referer", ""), ("refresh", ""), ("retry-after", ""), ("server", ""), ("set-cookie", ""),
    ("strict-transport-security", ""), ("transfer-encoding", ""), ("user-agent", ""), ("vary", ""),
    ("via", ""), ("www-authenticate", ""),
];

pub(super) struct Decoder {
    /// The newest first.
    table: VecDeque<(Vec<u8>, Vec<u8>)>,
    used_bytes: usize,
    room_bytes: usize,
}

impl Decoder {
    /// `None` if the block is malformed, or `field` says to stop.
    pub(super) fn decode(
        &mut self,
        mut block: &[u8],
        mut field: impl FnMut(&[u8], &[u8]) -> Option<()>,
    ) -> Option<()> {
        while let Some(&first) = block.first() {
            match first {
                0x80.. => {
                    let (name, value) = self.entry(integer(&mut block, 7)?)?;
                    field(name, value)?;
                }
                0x20..0x40 => {
                    self.room_bytes = integer(&mut block, 5).filter(|&it| it <= MAX_TABLE_BYTES)?;
                }
                _ => {
                    let is_kept = first >= 0x40;
                    let name = match integer(&mut block, if is_kept { 6 } else { 4 })? {
                        0 => string(&mut block)?,
                        index => self.entry(index)?.0.to_vec(),
                    };
                    let value = string(&mut block)?;
                    field(&name, &value)?;
                    if is_kept {
                        self.used_bytes += name.len() + value.len() + ENTRY_OVERHEAD;
                        self.table.push_front((name, value));
                    }
                }
            }
            while self.used_bytes > self.room_bytes {
                let (name, value) = self.table.pop_back()?;
                self.used_bytes -= name.len() + value.len() + ENTRY_OVERHEAD;
            }
        }
        Some(())
    }

    fn entry(&self, index: usize) -> Option<(&[u8], &[u8])> {
        match STATIC_TABLE.get(index.checked_sub(1)?) {
            Some((name, value)) => Some((name.as_bytes(), value.as_bytes())),
            None => {
                let (name, value) = self.table.get(index - 1 - STATIC_TABLE.len())?;
                Some((name, value))
            }
        }
    }
}

impl Default for Decoder {
    fn default() -> Self {
        Self { table: VecDeque::new(), used_bytes: 0, room_bytes: MAX_TABLE_BYTES }
    }
}

/// As a literal that is not kept.
pub(super) fn write_field(name: &[u8], value: &[u8], out: &mut Vec<u8>) {
    out.push(0);
    for text in [name, value] {
        out.push(text.len().min(0x7f) as u8);
        if let Some(mut rest) = text.len().checked_sub(0x7f) {
            while rest >= 0x80 {
                out.push(rest as u8 | 0x80);
                rest >>= 7;
            }
            out.push(rest as u8);
        }
        out.extend_from_slice(text);
    }
}

/// It begins in the last `bits` of the first byte.
fn integer(block: &mut &[u8], bits: u8) -> Option<usize> {
    let full = (1 << bits) - 1;
    let mut value = usize::from(*block.split_off_first()?) & full;
    if value < full {
        return Some(value);
    }
    for shift in [0, 7, 14, 21] {
        let byte = *block.split_off_first()?;
        value += usize::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}

fn string(block: &mut &[u8]) -> Option<Vec<u8>> {
    let is_packed = *block.first()? >= 0x80;
    let length = integer(block, 7)?;
    let (text, mut unpacked) = (block.split_off(..length)?, Vec::new());
    if !is_packed {
        return Some(text.to_vec());
    }
    httlib_huffman::decode(text, &mut unpacked, DecoderSpeed::FourBits).ok().map(|()| unpacked)
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(6),
            cases: 4000,
            ..Default::default()
        })]

        #[test]
        fn a_packed_string_is_read_however_its_last_byte_is_filled(
            text in prop_oneof![vec(any::<u8>(), 0..9), vec(b'0'..=b'z', 0..9)],
        ) {
            let mut packed = Vec::new();
            httlib_huffman::encode(&text, &mut packed).unwrap();
            packed.insert(0, 0x80 | packed.len() as u8);
            prop_assert_eq!(string(&mut &packed[..]), Some(text));
        }
    }
}
