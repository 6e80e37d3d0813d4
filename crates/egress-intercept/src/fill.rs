//! Replaces placeholders in the values of request headers.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use hyper::HeaderMap;
use hyper::header::{AUTHORIZATION, HeaderValue};
use wire::Secret;

use crate::{Failure, SetupError};

/// How many bytes of keys one request may gain. A key can be far longer than its placeholder.
const MAX_FILLED_BYTES: usize = 64 << 10;

/// The keys of one host.
#[derive(Default)]
pub(crate) struct Keys(Vec<Key>);

struct Key {
    placeholder: String,
    value: Secret,
}

impl Keys {
    pub(crate) fn add(&mut self, placeholder: &str, value: &Secret) -> Result<(), SetupError> {
        let fits =
            |text: &str| !text.is_empty() && HeaderValue::from_bytes(text.as_bytes()).is_ok();
        if !fits(placeholder) || !fits(value.expose()) {
            return Err(SetupError::Key);
        }
        self.0.push(Key { placeholder: placeholder.to_owned(), value: value.clone() });
        Ok(())
    }

    pub(crate) fn fill(&self, headers: &mut HeaderMap) -> Result<(), Failure> {
        let mut budget = MAX_FILLED_BYTES;
        for (name, value) in headers.iter_mut() {
            let mut filled = self.replace(value.as_bytes(), &mut budget)?;
            if filled.is_none() && name == AUTHORIZATION {
                filled = self.replace_in_basic(value.as_bytes(), &mut budget)?;
            }
            if let Some(filled) = filled {
                *value = HeaderValue::try_from(filled).expect("it joins valid header values");
                value.set_sensitive(true);
            }
        }
        Ok(())
    }

    fn replace_in_basic(
        &self,
        text: &[u8],
        budget: &mut usize,
    ) -> Result<Option<Vec<u8>>, Failure> {
        let credentials = text
            .split_at_checked("Basic ".len())
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case(b"Basic "))
            .and_then(|(_, encoded)| encoded.trim_ascii().split(|&byte| byte == b'=').next())
            .and_then(|unpadded| STANDARD_NO_PAD.decode(unpadded).ok());
        let filled = self.replace(&credentials.unwrap_or_default(), budget)?;
        Ok(filled.map(|filled| format!("Basic {}", STANDARD.encode(filled)).into_bytes()))
    }

    /// `None` if there is no placeholder. What was put in is not searched again.
    fn replace(&self, text: &[u8], budget: &mut usize) -> Result<Option<Vec<u8>>, Failure> {
        let mut filled = Vec::new();
        let mut rest = text;
        while let Some((start, key)) = self.find(rest) {
            let value = key.value.expose().as_bytes();
            *budget = budget.checked_sub(value.len()).ok_or(Failure::TooManyPlaceholders)?;
            filled.extend_from_slice(&rest[..start]);
            filled.extend_from_slice(value);
            rest = &rest[start + key.placeholder.len()..];
        }
        if rest.len() == text.len() {
            return Ok(None);
        }
        filled.extend_from_slice(rest);
        Ok(Some(filled))
    }

    fn find(&self, text: &[u8]) -> Option<(usize, &Key)> {
        (0..text.len()).find_map(|start| {
            let starts_here = |key: &&Key| text[start..].starts_with(key.placeholder.as_bytes());
            self.0.iter().find(starts_here).map(|key| (start, key))
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn filled(pairs: &[(&str, &str)], name: &'static str, value: &str) -> Result<String, Failure> {
        let mut keys = Keys::default();
        for (placeholder, value) in pairs {
            keys.add(placeholder, &Secret::new(*value)).unwrap();
        }
        let mut headers = HeaderMap::new();
        headers.insert(name, HeaderValue::from_bytes(value.as_bytes()).unwrap());
        keys.fill(&mut headers)?;
        Ok(String::from_utf8(headers[name].as_bytes().to_vec()).unwrap())
    }

    #[test]
    fn a_key_that_spells_a_placeholder_is_left_as_it_is() {
        assert_eq!(filled(&[("<a>", "<b>"), ("<b>", "2")], "x", "<a><b>").unwrap(), "<b>2");
    }

    #[test]
    fn basic_credentials_are_read_in_any_case_with_or_without_padding() {
        for sent in ["Basic dTo8YT4=", "basic dTo8YT4", "BASIC   dTo8YT4="] {
            assert_eq!(filled(&[("<a>", "1")], "authorization", sent).unwrap(), "Basic dTox");
        }
        for sent in ["basic dTpw", "Basic", "Basic !", "Bearer dTo8YT4="] {
            assert_eq!(filled(&[("<a>", "1")], "authorization", sent).unwrap(), sent);
        }
    }

    #[test]
    fn repeating_a_placeholder_cannot_make_a_request_huge() {
        let long = "k".repeat(4096);
        assert!(filled(&[("<a>", &long)], "x", &"<a>".repeat(16)).is_ok());
        assert!(filled(&[("<a>", &long)], "x", &"<a>".repeat(17)).is_err());
    }

    #[test]
    fn a_key_that_would_split_a_header_is_refused() {
        for (placeholder, value) in [("<a>", "1\r\nx: y"), ("<a>", "\0"), ("<a>", ""), ("", "1")] {
            assert!(Keys::default().add(placeholder, &Secret::new(value)).is_err());
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(6), ..Default::default() })]

        #[test]
        fn filling_agrees_with_plain_replacement(text in "(<a>|<|a|>|é|[ -~]){0,40}") {
            let (keys, expected) = ([("<a>", "kéy")], text.replace("<a>", "kéy"));
            prop_assert_eq!(&filled(&keys, "x-api-key", &text).unwrap(), &expected);

            let basic = |text: &str| format!("Basic {}", STANDARD.encode(text));
            prop_assert_eq!(filled(&keys, "authorization", &basic(&text)).unwrap(), basic(&expected));
        }
    }
}
