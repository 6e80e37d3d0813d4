//! How much of a text fits in a result. All sizes are those of JSON, escapes included.

use serde::Serialize;
use serde_json::json;

/// All of a result goes into a model's context. This is about 10,000 tokens of prose or code.
const RESULT: usize = 40_000;
/// A notice is added when the rest is settled.
pub(super) const NOTICE: usize = 1500;
/// What the fields of a tool may take.
pub(super) const FIELDS: usize = RESULT - NOTICE - 100;

pub(super) fn size(value: impl Serialize) -> usize {
    json!(value).to_string().len()
}

pub(super) fn fits(text: &[u8], room: usize) -> bool {
    text.len() <= room && text_size(text) <= room
}

/// The longest start that fits, or nearly. It splits no character.
pub(super) fn head(text: &[u8], room: usize) -> &[u8] {
    longest(text.len(), room, |length| {
        let mut ends = (length.saturating_sub(3)..=length).rev();
        &text[..ends.find(|at| is_boundary(text, *at)).unwrap_or(length)]
    })
}

/// The same from the end.
pub(super) fn tail(text: &[u8], room: usize) -> &[u8] {
    longest(text.len(), room, |length| {
        let start = text.len() - length;
        &text[(start..start + 4).find(|at| is_boundary(text, *at)).unwrap_or(start)..]
    })
}

/// Divides `room` evenly, and gives what a short text leaves to the longer ones.
pub(super) fn shares(texts: &[&[u8]], mut room: usize) -> Vec<usize> {
    let need = |text: &&[u8]| if text.len() > room { text.len() } else { text_size(text) };
    let mut shares: Vec<_> = texts.iter().map(need).collect();
    let mut by_need: Vec<_> = shares.iter_mut().collect();
    by_need.sort();
    for (others, share) in by_need.into_iter().rev().enumerate().rev() {
        *share = (*share).min(room / (others + 1));
        room -= *share;
    }
    shares
}

fn longest<'a>(most: usize, room: usize, part: impl Fn(usize) -> &'a [u8]) -> &'a [u8] {
    let mut candidate = part(most.min(room));
    while !fits(candidate, room) {
        candidate = part(candidate.len() * room / text_size(candidate));
    }
    candidate
}

fn text_size(text: &[u8]) -> usize {
    size(String::from_utf8_lossy(text)) - 2
}

fn is_boundary(text: &[u8], at: usize) -> bool {
    text.get(at).is_none_or(|byte| byte & 0xc0 != 0x80)
}
