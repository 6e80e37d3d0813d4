//! Finds one text, however its punctuation is escaped.

use memchr::memmem::Finder;

pub(crate) struct Pattern {
    /// In their order, each with every way to spell it.
    parts: Vec<Vec<Vec<u8>>>,
    /// One for each spelling of the first part.
    openings: Vec<Finder<'static>>,
    pub(super) stand_in: Vec<u8>,
    /// The length of the longest spelling.
    pub(super) reach: usize,
}

/// How a pattern fits the start of some text.
struct Fit {
    length: Option<usize>,
    /// The text ends inside the pattern.
    is_open: bool,
}

impl Pattern {
    /// `text` must not be empty.
    pub(crate) fn new(text: &[u8], stand_in: &[u8]) -> Self {
        let runs = text.chunk_by(|&one, &next| is_plain(one) && is_plain(next));
        let parts: Vec<_> = runs
            .map(|run| if is_plain(run[0]) { vec![run.to_vec()] } else { spellings(run[0]) })
            .collect();
        Self {
            openings: parts[0].iter().map(|opening| Finder::new(opening).into_owned()).collect(),
            stand_in: stand_in.to_vec(),
            reach: parts.iter().filter_map(|part| part.iter().map(Vec::len).max()).sum(),
            parts,
        }
    }

    /// The start and end of each occurrence, also of those that overlap.
    pub(super) fn find_all(&self, text: &[u8], mut found: impl FnMut(usize, usize)) {
        for opening in &self.openings {
            let mut from = 0;
            while let Some(start) = opening.find(&text[from..]).map(|skipped| from + skipped) {
                if let Some(length) = self.fit(&text[start..]).length {
                    found(start, start + length);
                }
                from = start + 1;
            }
        }
    }

    /// Where the first occurrence begins that more text could complete.
    pub(super) fn open_start(&self, text: &[u8]) -> Option<usize> {
        (text.len().saturating_sub(self.reach)..text.len()).find(|&start| {
            self.parts[0].iter().any(|opening| opening[0] == text[start])
                && self.fit(&text[start..]).is_open
        })
    }

    /// Follows every reading at once, since `\`, `%` and `&` can be themselves or begin an escape.
    fn fit(&self, text: &[u8]) -> Fit {
        let (mut ends, mut is_open) = (vec![0], false);
        for part in &self.parts {
            let mut next = Vec::new();
            for (end, spelling) in ends.iter().flat_map(|&end| part.iter().map(move |it| (end, it)))
            {
                if text[end..].starts_with(spelling) {
                    next.push(end + spelling.len());
                } else {
                    is_open |= spelling.starts_with(&text[end..]);
                }
            }
            next.sort_unstable();
            next.dedup();
            ends = next;
            if ends.is_empty() {
                break;
            }
        }
        Fit { length: ends.pop(), is_open }
    }
}

/// No encoder escapes these. NUL is the other half of a letter in UTF-16.
fn is_plain(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"-._\0".contains(&byte)
}

/// As JSON, URLs, HTML and Base64 for URLs write it.
fn spellings(byte: u8) -> Vec<Vec<u8>> {
    let by_number = [
        format!("\\u{byte:04x}"),
        format!("\\u{byte:04X}"),
        format!("%{byte:02x}"),
        format!("%{byte:02X}"),
        format!("&#x{byte:02x};"),
        format!("&#x{byte:02X};"),
        format!("&#{byte};"),
    ];
    let by_name = match byte {
        b'&' => Some("&amp;"),
        b'<' => Some("&lt;"),
        b'>' => Some("&gt;"),
        b'"' => Some("&quot;"),
        b'\'' => Some("&apos;"),
        b' ' => Some("+"),
        b'+' => Some("-"),
        b'/' => Some("_"),
        _ => None,
    };
    let mut all = vec![vec![byte], vec![b'\\', byte]];
    all.extend(by_number.map(Vec::from).into_iter().chain(by_name.map(Vec::from)));
    all.dedup();
    all
}
