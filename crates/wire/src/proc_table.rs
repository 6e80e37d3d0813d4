//! Paths as `/proc` shows them, in `mountinfo` and `maps`.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

/// The kernel's tables write some bytes of a path as a backslash and three octal digits.
pub fn unescape(mut text: &[u8]) -> PathBuf {
    let mut path = Vec::new();
    while let Some(&first) = text.split_off_first() {
        let digits =
            text.get(..3).filter(|_| first == b'\\').and_then(|it| str::from_utf8(it).ok());
        let escaped = digits.and_then(|it| u8::from_str_radix(it, 8).ok());
        text = &text[escaped.map_or(0, |_| 3)..];
        path.push(escaped.unwrap_or(first));
    }
    OsString::from_vec(path).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_in_a_table_may_hold_a_space_or_a_backslash() {
        assert_eq!(unescape(br"/my\040disk/\134040/\x"), PathBuf::from(r"/my disk/\040/\x"));
    }
}
