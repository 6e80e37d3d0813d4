//! Follows the stored audit for one reader, so that a look costs only what is new.

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind, Seek, SeekFrom};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use wire::egress::AuditPart;

const PART_BYTES: usize = 512 << 10;

#[derive(Default)]
pub struct AuditTail {
    /// While it is open, the file that replaces it cannot get its inode.
    file: Option<File>,
    given: u64,
}

impl AuditTail {
    pub fn next(&mut self, path: &Path) -> io::Result<AuditPart> {
        let file = match File::open(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(AuditPart::default()),
            opened => opened?,
        };
        let (before, now) = (self.file.as_ref().map(File::metadata).transpose()?, file.metadata()?);
        let is_first = before.is_none_or(|it| it.ino() != now.ino()) || now.len() < self.given;
        let start = if is_first { 0 } else { self.given };

        let (mut reader, mut lines, mut whole) = (BufReader::new(&file), Vec::new(), 0);
        reader.seek(SeekFrom::Start(start))?;
        while whole < PART_BYTES
            && reader.read_until(b'\n', &mut lines)? > 0
            && lines.ends_with(b"\n")
        {
            whole = lines.len();
        }
        *self = Self { file: Some(file), given: start + whole as u64 };
        let lines = String::from_utf8_lossy(&lines[..whole]).into_owned();
        Ok(AuditPart { is_first, lines, has_more: whole >= PART_BYTES })
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn each_line_comes_once_and_whole_until_the_file_is_replaced() {
        let folder = tempfile::tempdir().unwrap();
        let (path, mut tail) = (folder.path().join("audit"), AuditTail::default());
        let mut next = || tail.next(&path).map(|it| (it.is_first, it.lines)).unwrap();
        assert_eq!(next().1, "");
        fs::write(&path, "one\ntw").unwrap();
        assert_eq!(next(), (true, "one\n".into()));
        fs::write(&path, "one\ntwo\n").unwrap();
        assert_eq!(next(), (false, "two\n".into()));
        assert_eq!(next(), (false, String::new()));
        // Twice, since a disk hands out a freed inode again.
        for text in ["merged once\n", "merged twice\n"] {
            fs::write(path.with_extension("new"), text).unwrap();
            fs::rename(path.with_extension("new"), &path).unwrap();
        }
        assert_eq!(next(), (true, "merged twice\n".into()));
        fs::write(&path, "cut\n").unwrap();
        assert_eq!(next(), (true, "cut\n".into()));
    }

    #[test]
    fn a_long_audit_comes_in_bounded_parts() {
        let (file, text) = (tempfile::NamedTempFile::new().unwrap(), "1234567\n".repeat(100_000));
        fs::write(&file, &text).unwrap();
        let mut tail = AuditTail::default();
        let [first, second] = [(); 2].map(|()| tail.next(file.path()).unwrap());
        assert_eq!((first.lines.len(), first.has_more), (PART_BYTES, true));
        assert!(!second.has_more && first.lines + &second.lines == text);
    }
}
