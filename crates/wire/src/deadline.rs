//! The deadline file: Unix seconds as twenty digits and a line break.
//!
//! The width is fixed so that `egress` can replace the value in place with one write, and so that a
//! reader needs neither a new descriptor nor memory when its timer fires.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

const DIGITS: usize = 20;

/// `None` means unreadable, which every caller must treat as expired.
pub fn read(file: &File) -> Option<u64> {
    let mut line = [0; DIGITS + 1];
    file.read_exact_at(&mut line, 0).ok()?;
    str::from_utf8(line.strip_suffix(b"\n")?).ok()?.parse().ok()
}

pub fn write(file: &File, unix_seconds: u64) -> io::Result<()> {
    file.write_all_at(format!("{unix_seconds:0DIGITS$}\n").as_bytes(), 0)
}
