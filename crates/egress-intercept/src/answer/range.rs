//! Byte ranges, by which an app could fetch a key one half at a time. The origin is asked for a
//! key's length more on each side, and the answer is cut to size once it is masked.

use crate::InterceptError;
use crate::http::{RequestHead, ResponseHead, number, strip_prefix};

/// Azure's own header comes first, as it does for Azure.
pub(crate) const RANGE_HEADERS: [&str; 2] = ["X-Ms-Range", "Range"];

/// What the client asked for.
#[derive(Clone, Copy)]
pub(super) enum Range {
    Whole,
    Span {
        first: u64,
        last: u64,
    },
    Suffix(u64),
    /// In another unit, or for a method to which it means something else.
    Other,
}

/// The part of a body that is still to be passed on.
pub(super) struct Window {
    skip: u64,
    left: u64,
}

impl Range {
    pub(super) fn widen(request: &mut RequestHead, margin: u64) -> Self {
        let fields = &mut request.fields;
        let Some(name) = RANGE_HEADERS.into_iter().find(|name| fields.has(name)) else {
            return Self::Whole;
        };
        RANGE_HEADERS.iter().filter(|other| **other != name).for_each(|other| fields.remove(other));
        let is_bytes = fields.all(name).any(|range| strip_prefix(range, "bytes").is_some());
        if !is_bytes || request.method != "GET" {
            return Self::Other;
        }
        let range = fields.only(name).and_then(Self::parse).unwrap_or(Self::Whole);
        let wider = match range {
            Self::Span { first, last } => {
                let last = last.checked_add(margin).map(|last| last.to_string());
                format!("bytes={}-{}", first.saturating_sub(margin), last.unwrap_or_default())
            }
            Self::Suffix(length) => format!("bytes=-{}", length.saturating_add(margin)),
            // Several ranges. Any server may answer those with the whole.
            Self::Whole | Self::Other => {
                fields.remove(name);
                return range;
            }
        };
        fields.set(name, wider);
        range
    }

    /// Makes `head` that of the answer to the client's own range. `None` if the body needs no cut.
    pub(super) fn narrow(self, head: &mut ResponseHead) -> Result<Option<Window>, InterceptError> {
        let unknown =
            InterceptError::Unreadable("it is a range of bytes that could hold part of one");
        let content_range = head.fields.only("Content-Range");
        let in_bytes = content_range.and_then(|range| strip_prefix(range, "bytes"));
        let (start, end, total) = match self {
            _ if head.status != 206 => return Ok(None),
            Self::Whole | Self::Other => {
                // Rows may be counted so. Bytes were asked for in some way that was not widened.
                let is_all = |(first, last, total): (u64, u64, String)| {
                    first == 0 && total.parse() == Ok(last + 1)
                };
                let is_safe = in_bytes.is_none_or(|sent| parse_sent(sent).is_some_and(is_all));
                return (content_range.is_some() && is_safe).then_some(None).ok_or(unknown);
            }
            Self::Span { .. } | Self::Suffix(_) => in_bytes.and_then(parse_sent).ok_or(unknown)?,
        };
        let (first, last) = match self {
            Self::Span { first, last } => (first.max(start), last.min(end)),
            Self::Suffix(length) => ((end + 1).saturating_sub(length).max(start), end),
            Self::Whole | Self::Other => (start, end),
        };
        if first > last {
            (head.status, head.reason) = (416, b"Range Not Satisfiable".into());
            head.fields.set("Content-Range", format!("bytes */{total}"));
            return Ok(Some(Window::all(0)));
        }
        head.fields.set("Content-Range", format!("bytes {first}-{last}/{total}"));
        Ok(Some(Window { skip: first - start, left: last - first + 1 }))
    }

    fn parse(header: &[u8]) -> Option<Self> {
        let range = str::from_utf8(strip_prefix(header, "bytes=")?).ok()?;
        let (first, last) = range.trim().split_once('-')?;
        if first.is_empty() {
            return number(last.as_bytes()).map(Self::Suffix);
        }
        let first = number(first.as_bytes())?;
        let last = if last.is_empty() { u64::MAX } else { number(last.as_bytes())? };
        (first <= last).then_some(Self::Span { first, last })
    }
}

impl Window {
    pub(super) fn all(length: u64) -> Self {
        Self { skip: 0, left: length }
    }

    pub(super) fn left(&self) -> u64 {
        self.left
    }

    pub(super) fn cut<'a>(&mut self, piece: &'a [u8]) -> &'a [u8] {
        let skipped = self.skip.min(piece.len() as u64);
        let kept = self.left.min(piece.len() as u64 - skipped);
        self.skip -= skipped;
        self.left -= kept;
        &piece[skipped as usize..][..kept as usize]
    }
}

/// Reads ` FIRST-LAST/TOTAL`, in which the total may be `*`.
fn parse_sent(text: &[u8]) -> Option<(u64, u64, String)> {
    let (span, total) = str::from_utf8(text).ok()?.trim().split_once('/')?;
    let (first, last) = span.split_once('-')?;
    let (first, last) = (number(first.as_bytes())?, number(last.as_bytes())?);
    (first <= last && last < u64::MAX).then(|| (first, last, total.to_owned()))
}
