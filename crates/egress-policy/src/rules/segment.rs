//! The segments that every origin takes for one name, however often it decodes them.

use percent_encoding::percent_decode;

use super::Ambiguity;

/// Only the last may be empty.
pub(super) fn check_all(path: &[u8]) -> Result<(), Ambiguity> {
    let mut segments = path.split(|&byte| byte == b'/');
    let last = segments.next_back().filter(|last| !last.is_empty());
    segments.chain(last).try_for_each(check)
}

pub(super) fn check(segment: &[u8]) -> Result<(), Ambiguity> {
    if segment.is_empty() {
        return Err(Ambiguity::DoubledSlash);
    }
    let name = percent_decode(segment).decode_utf8().map_err(|_| Ambiguity::Encoding)?;
    // Unicode's normal forms turn some punctuation into dots and slashes, but no letter.
    if !segment.is_ascii() || name.contains(|it: char| !it.is_ascii() && !it.is_alphanumeric()) {
        return Err(Ambiguity::Encoding);
    }
    if name.contains(|it: char| it.is_control() || "/\\;?#%".contains(it)) {
        return Err(Ambiguity::Delimiter);
    }
    // Windows drops the dots and spaces at the end of a name, and some servers read `+` as a space.
    if name.trim_matches(['.', ' ', '+']).is_empty() {
        return Err(Ambiguity::DotSegment);
    }
    Ok(())
}
