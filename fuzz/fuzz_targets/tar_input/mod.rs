//! Gets a fuzzer's bytes past tar's header checksum, which it would never guess.

use tar::Header;

/// Every block with the `ustar` mark is taken for a header.
pub fn with_checksums(bytes: &[u8]) -> Vec<u8> {
    let mut archive = bytes.to_vec();
    for block in archive.chunks_exact_mut(512).filter(|block| &block[257..262] == b"ustar") {
        let mut header = Header::from_byte_slice(block).clone();
        header.set_cksum();
        block.copy_from_slice(header.as_bytes());
    }
    archive
}
