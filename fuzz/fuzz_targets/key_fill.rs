//! A request's placeholders are filled, it is read again as it was written, and no echo of it holds
//! the key, wherever its pieces end.
#![no_main]
#![allow(dead_code, unused_imports, reason = "only a part of each module is used")]

#[path = "../../crates/egress-intercept/src/fill.rs"]
mod fill;
#[path = "../../crates/egress-intercept/src/http/mod.rs"]
mod http;
#[path = "../../crates/egress-intercept/src/mask/mod.rs"]
mod mask;

use http::{BodyPiece, BodyReader, Framing, RequestHead};

const KEY: &str = "r/%\\al-key";
const PLACEHOLDER: &str = "<k>";

/// Stand-ins for the errors of the modules' own crate, which would bring all of TLS with it.
#[derive(Debug)]
enum InterceptError {
    TooManyPlaceholders,
    Unreadable(&'static str),
}

#[derive(Debug)]
enum SetupError {
    Key,
}

fn holds(bytes: &[u8], text: &str) -> bool {
    bytes.windows(text.len()).any(|window| window == text.as_bytes())
}

libfuzzer_sys::fuzz_target!(|input: (u8, &[u8])| {
    let (piece_length, mut arrived) = (usize::from(input.0) + 1, input.1.into());
    let Ok(Some(mut request)) = RequestHead::take(&mut arrived) else { return };
    let (mut keys, hidden) = (fill::Keys::default(), mask::KnownKeys::default());
    let (placeholder, value) = (PLACEHOLDER.into(), wire::Secret::new(KEY));
    keys.add(&wire::egress::Key { placeholder, value, hosts: vec![], headers: vec![] }).unwrap();
    hidden.add(KEY, PLACEHOLDER);
    let Ok(logins) = keys.fill(&mut request.fields) else { return };
    assert!(request.fields.all("Authorization").all(|value| !holds(value, PLACEHOLDER)));

    let mut echo = Vec::new();
    request.write(&mut echo);
    // Filling can make it too long to be read again.
    if let Ok(again) = RequestHead::take(&mut echo[..].into()) {
        assert_eq!(again.unwrap().fields.0, request.fields.0);
    }
    if let Ok(Some(framing)) = Framing::of(&request.fields, request.is_1_1) {
        let mut body = BodyReader::new(framing);
        while let Ok(BodyPiece::Content(content)) = body.step(&mut arrived) {
            echo.extend_from_slice(&content);
        }
    }

    let (mut mask, mut masked) = (hidden.mask(&logins), Vec::new());
    echo.chunks(piece_length).for_each(|piece| mask.push(piece, &mut masked));
    mask.flush(&[], &mut masked);
    assert!(!holds(&masked, KEY));
    assert_eq!(masked, mask.whole(&echo));
});
