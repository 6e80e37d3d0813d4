//! The forms in which an origin may send a key back, each with its placeholder in the same form.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;

use super::Pattern;

/// The Base64 of a shorter key turns up in other data by chance.
const MIN_ENCODED_BYTES: usize = 8;
const MIN_WORD_BYTES: usize = 16;

pub(super) fn of(key: &str, placeholder: &str) -> Vec<Pattern> {
    // A server trims a header, and may quote only the end of `Bearer WORD` or `user:WORD`.
    // The user's name is no secret, and the app needs it as it is.
    let key = key.trim();
    let word = key.rsplit([' ', ':']).find(|word| word.len() >= MIN_WORD_BYTES);
    let mut forms = Vec::new();
    for text in word.filter(|&word| word != key).into_iter().chain([key]) {
        let (text, placeholder) = (text.as_bytes(), placeholder.as_bytes());
        forms.push(Pattern::new(text, placeholder));
        if text.len() >= MIN_ENCODED_BYTES {
            forms.push(Pattern::new(&utf_16(text), &utf_16(placeholder)));
            let shifted = |by| Pattern::new(&base64(text, by), &base64(placeholder, by));
            forms.extend([0, 1, 2].map(shifted));
        }
    }
    forms
}

/// Without the NUL at either end, so that it suits both byte orders.
fn utf_16(text: &[u8]) -> Vec<u8> {
    text.iter().flat_map(|&byte| [0, byte]).skip(1).collect()
}

/// The digits that depend on `text` alone, if `shift` other bytes come before it.
fn base64(text: &[u8], shift: usize) -> Vec<u8> {
    let digits = STANDARD_NO_PAD.encode([&[0; 2][..shift], text].concat());
    let (first, end) = ((shift * 8).div_ceil(6), (shift + text.len()) * 8 / 6);
    digits.as_bytes()[first..end].to_vec()
}
