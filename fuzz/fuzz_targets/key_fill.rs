//! A header's placeholders are all replaced, and a header that can hold none is left alone.
#![no_main]

#[path = "../../crates/egress-intercept/src/fill.rs"]
mod fill;

use hyper::header::{AUTHORIZATION, HeaderMap, HeaderValue};

/// Stand-ins for the errors of the module's own crate, which would bring all of TLS with it.
#[derive(Debug)]
enum Failure {
    TooManyPlaceholders,
}

#[derive(Debug)]
enum SetupError {
    Key,
}

libfuzzer_sys::fuzz_target!(|text: &[u8]| {
    let Ok(value) = HeaderValue::from_bytes(text) else { return };
    let mut keys = fill::Keys::default();
    keys.add("<k>", &wire::Secret::new("real")).unwrap();
    let mut headers = HeaderMap::from_iter([(AUTHORIZATION, value.clone())]);
    keys.fill(&mut headers).unwrap();

    let has_placeholder = |bytes: &[u8]| bytes.windows(3).any(|window| window == b"<k>");
    assert!(!has_placeholder(headers[AUTHORIZATION].as_bytes()));
    if !has_placeholder(text) && !text.to_ascii_lowercase().starts_with(b"basic ") {
        assert_eq!(headers[AUTHORIZATION], value);
    }
});
