use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const KEY: &str = "sk-live-0123456789";

fn hidden(keys: &[&str]) -> KnownKeys {
    let hidden = KnownKeys::default();
    keys.iter().for_each(|key| hidden.add(key, "<placeholder>"));
    hidden
}

fn pushed(mask: &mut Mask, piece: &str) -> String {
    let mut out = Vec::new();
    mask.push(piece.as_bytes(), &mut out);
    String::from_utf8(out).unwrap()
}

fn in_pieces(mut mask: Mask, mut text: &[u8], lengths: &[usize]) -> Vec<u8> {
    let mut out = Vec::new();
    for &length in lengths {
        mask.push(text.split_off(..length.min(text.len())).unwrap(), &mut out);
    }
    mask.flush(text, &mut out);
    out
}

fn holds(text: &[u8], part: &[u8]) -> bool {
    text.windows(part.len()).any(|window| window == part)
}

#[test]
fn only_what_could_begin_a_key_is_held_back() {
    let hidden = hidden(&[KEY]);
    let mut mask = hidden.mask(&[]);
    assert_eq!(pushed(&mut mask, "one"), "one");
    assert_eq!(pushed(&mut mask, " sk-"), " ");
    assert_eq!(pushed(&mut mask, "x sk-live-01"), "sk-x ");
    assert_eq!(pushed(&mut mask, "23456789"), "<placeholder>");
}

#[test]
fn a_key_that_spans_two_messages_is_masked_in_both_and_cannot_be_spelled_out() {
    let hidden = hidden(&[KEY]);
    let mut mask = hidden.mask(&[]);
    let mut message = |text: &str| {
        let mut out = Vec::new();
        mask.end_message(text.as_bytes(), &mut out).ok().and(String::from_utf8(out).ok())
    };
    assert_eq!(message("a sk-live-012345678").unwrap(), "a *****************");
    assert_eq!(message("9 and sk-live").unwrap(), "<placeholder> and sk-live");
    assert_eq!(message(KEY).unwrap(), "<placeholder>");
    for length in 12..15 {
        assert_eq!(message(&KEY[..length]).unwrap(), "*".repeat(length));
    }
    assert_eq!([message(&KEY[..15]), message("sk-live-012345x")], [None, None]);
}

#[test]
fn holding_back_soon_stops_telling_a_right_guess_from_a_wrong_one() {
    let hidden = hidden(&[KEY]);
    let is_held = |guess: &str| pushed(&mut hidden.mask(&[]), guess).is_empty();
    let mut known = "sk-".to_owned();
    while let [next] =
        (' '..='~').filter(|it| is_held(&format!("{known}{it}"))).collect::<Vec<_>>()[..]
    {
        known.push(next);
    }
    assert!(known.len() < TELLING_BYTES + MAX_WRONG_HOLDS, "{known}");
    assert!(is_held("sk-live-0") && is_held("sk-live-x"));
    assert_eq!(pushed(&mut hidden.mask(&[]), "data: sk-live\n\n"), "data: sk-live\n\n");
}

#[test]
fn a_key_that_the_app_knows_does_not_excuse_a_hold_for_a_longer_one() {
    let hidden = hidden(&["sk-live-", KEY]);
    for _ in 0..MAX_WRONG_HOLDS {
        in_pieces(hidden.mask(&[]), b"sk-live-0\n", &[9, 1]);
    }
    assert_eq!(pushed(&mut hidden.mask(&[]), "word"), "");
}

#[test]
fn of_a_login_only_the_secret_half_is_masked_alone() {
    let hidden = hidden(&[&format!("alice@example.com:{KEY}")]);
    let masked = hidden.mask(&[]).whole(format!("alice@example.com has {KEY}").as_bytes());
    assert_eq!(masked, b"alice@example.com has <placeholder>");
}

#[test]
fn keys_that_do_arrive_in_pieces_are_no_wrong_holds() {
    let hidden = hidden(&[KEY]);
    for _ in 0..3 * MAX_WRONG_HOLDS {
        assert_eq!(in_pieces(hidden.mask(&[]), KEY.as_bytes(), &[1; 40]), b"<placeholder>");
    }
    assert_eq!(pushed(&mut hidden.mask(&[]), "word"), "word");
}

#[test]
fn a_key_that_overlaps_another_is_masked_too() {
    let masked = hidden(&["asks", KEY]).mask(&[]).whole(format!("ask{KEY}").as_bytes());
    assert_eq!(masked, b"<placeholder><placeholder>");
}

#[test]
fn a_key_is_found_trimmed_without_its_scheme_and_in_utf_16() {
    let hidden = hidden(&[&format!(" Bearer {KEY} ")]);
    let mask = hidden.mask(&[]);
    assert_eq!(mask.whole(format!("[Bearer {KEY}]").as_bytes()), b"[<placeholder>]");
    assert_eq!(mask.whole(format!("[{KEY}]").as_bytes()), b"[<placeholder>]");
    for bytes in [u16::to_le_bytes, u16::to_be_bytes] {
        let wide = |text: &str| text.encode_utf16().flat_map(bytes).collect::<Vec<_>>();
        assert_eq!(mask.whole(&wide(KEY)), wide("<placeholder>"));
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), ..Default::default() })]

    #[test]
    fn masking_agrees_with_plain_replacement_wherever_the_pieces_end(
        text in "(sk-live-0123456789|sk-live-01|sk-|s|9|\n|é|[ -~]){0,30}",
        lengths in vec(0..25usize, 0..40),
        wrong_holds in 0..=MAX_WRONG_HOLDS,
    ) {
        let hidden = hidden(&[KEY]);
        hidden.wrong_holds.store(wrong_holds, Relaxed);
        let masked = in_pieces(hidden.mask(&[]), text.as_bytes(), &lengths);
        prop_assert_eq!(String::from_utf8(masked).unwrap(), text.replace(KEY, "<placeholder>"));

        let mut mask = hidden.mask(&[]);
        mask.keep_length();
        let masked = in_pieces(mask, text.as_bytes(), &lengths);
        prop_assert_eq!(String::from_utf8(masked).unwrap(), text.replace(KEY, "<placeholder>*****"));
    }

    #[test]
    fn no_key_is_left_though_keys_overlap_and_look_like_escapes(
        keys in vec(r"[xy%\\25]{1,5}", 1..4),
        text in r"[xy%\\25\n]{0,60}",
        lengths in vec(0..6usize, 0..40),
    ) {
        let hidden = hidden(&keys.iter().map(String::as_str).collect::<Vec<_>>());
        let whole = hidden.mask(&[]).whole(text.as_bytes());
        prop_assert!(keys.iter().all(|key| !holds(&whole, key.as_bytes())));
        prop_assert_eq!(in_pieces(hidden.mask(&[]), text.as_bytes(), &lengths), whole);
    }

    #[test]
    fn a_key_is_found_however_its_punctuation_is_escaped(
        key in "[!-9;-~]{12,30}",
        lengths in vec(0..25usize, 0..10),
    ) {
        let escaped = |escape: fn(char) -> String| -> String {
            let is_kept = |letter: char| letter.is_alphanumeric() || "-._".contains(letter);
            key.chars().map(|it| if is_kept(it) { it.to_string() } else { escape(it) }).collect()
        };
        for form in [
            key.replace('\\', r"\\").replace('"', "\\\"").replace('/', r"\/"),
            key.replace('&', "&amp;").replace('<', "&lt;").replace('\'', "&#39;"),
            escaped(|letter| format!("%{:02X}", letter as u8)),
            escaped(|letter| format!("\\u{:04x}", letter as u8)),
        ] {
            let masked = in_pieces(hidden(&[&key]).mask(&[]), format!("[{form}]").as_bytes(), &lengths);
            prop_assert_eq!(String::from_utf8(masked).unwrap(), "[<placeholder>]");
        }
    }

    #[test]
    fn a_key_is_found_in_base64_whatever_surrounds_it(
        key in "[!-9;-~]{24,40}",
        user in "[a-z]{0,9}:",
        after in "[:a-z]{0,4}",
        lengths in vec(0..25usize, 0..10),
    ) {
        for engine in [STANDARD, URL_SAFE_NO_PAD] {
            let encoded = engine.encode(format!("{user}{key}{after}"));
            let masked = in_pieces(hidden(&[&key]).mask(&[]), encoded.as_bytes(), &lengths);
            let (start, end) = (user.len() * 4 / 3 + 1, (user.len() + key.len()) * 4 / 3);
            let digits = &encoded.as_bytes()[start..end];
            prop_assert!(digits.windows(6).all(|part| !holds(&masked, part)));
        }
    }
}
