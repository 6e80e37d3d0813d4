//! The programs that run inside containers. `build.rs` builds them statically and compresses them.

use std::io::Read;

use lzma_rust2::Lzma2Reader;

// `PROGRAMS_HASH`, `WINDOW_BYTES`, each program's length in `LENGTHS`, and the `COMPRESSED` stream.
include!(concat!(env!("OUT_DIR"), "/programs.rs"));

/// Changes whenever one of the programs does.
pub const HASH: &str = PROGRAMS_HASH;

/// In the order of the compressed stream, which `build.rs` sets.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Program {
    Supervisor,
    Probe,
    Demo,
    EgressProxy,
}

/// The executable files. Each call decompresses the stream as far as the last of them, which takes
/// tenths of a second, so ask for all that you need at once.
pub fn programs<const N: usize>(wanted: [Program; N]) -> [Vec<u8>; N] {
    let needed = wanted.iter().map(|&program| program as usize + 1).max().unwrap_or(0);
    let mut stream = Lzma2Reader::new(COMPRESSED, WINDOW_BYTES, None);
    let mut files = [const { Vec::new() }; N];
    for (position, &length) in LENGTHS[..needed].iter().enumerate() {
        let mut bytes = vec![0; length];
        stream.read_exact(&mut bytes).expect("build.rs compressed it");
        for (file, program) in files.iter_mut().zip(wanted) {
            if program as usize == position {
                file.clone_from(&bytes);
            }
        }
    }
    files
}

#[cfg(test)]
mod tests {
    use sha2::{Digest, Sha256};

    use super::Program::*;
    use super::*;

    #[test]
    fn the_hash_is_that_of_the_programs() {
        let files = programs([Supervisor, Probe, Demo, EgressProxy]);
        assert_eq!(format!("{:.12x}", Sha256::digest(files.concat())), HASH);
    }

    #[test]
    fn each_name_gives_its_own_program() {
        let files = programs([EgressProxy, Demo, Probe, Supervisor]);
        let texts = ["egress-proxy/src/", "demo/src/", "nothing is listening", "supervisor/src/"];
        for (file, text) in files.iter().zip(texts) {
            assert!(file.starts_with(b"\x7fELF"));
            assert!(String::from_utf8_lossy(file).contains(text), "no {text}");
        }
    }
}
