//! Replaces placeholders in the request headers that carry credentials.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use wire::egress::Key;

use crate::http::{Fields, strip_prefix};
use crate::mask::Pattern;
use crate::{InterceptError, SetupError};

/// How many bytes of keys one request may gain. A key can be far longer than its placeholder.
const MAX_FILLED_BYTES: usize = 64 << 10;
/// A longer login is still masked, as Base64 at large is.
const MAX_LOGIN_BYTES: usize = 1 << 10;

/// A header carries credentials if a word of its name ends in one of these,
const CREDENTIAL_WORDS: [&str; 9] = [
    "auth",
    "authentication",
    "authorization",
    "cookie",
    "jwt",
    "key",
    "password",
    "secret",
    "token",
];
/// and none is one of these, which mark values that an origin stores or shows.
const DATA_WORDS: [&str; 5] = ["cache", "idempotency", "meta", "metadata", "websocket"];

/// The keys of one host.
#[derive(Default)]
pub(crate) struct Keys(Vec<Key>);

struct Filler<'a> {
    keys: Vec<&'a Key>,
    budget: usize,
}

impl Keys {
    pub(crate) fn add(&mut self, key: &Key) -> Result<(), SetupError> {
        let fits = |text: &str| !text.trim().is_empty() && !text.contains(char::is_control);
        if !fits(&key.placeholder) || !fits(key.value.expose()) {
            return Err(SetupError::Key);
        }
        self.0.push(key.clone());
        Ok(())
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &Key> {
        self.0.iter()
    }

    /// Returns the Basic credentials that it made, each to be masked with what the app sent.
    pub(crate) fn fill(&self, headers: &mut Fields) -> Result<Vec<Pattern>, InterceptError> {
        let mut filler = Filler { keys: Vec::new(), budget: MAX_FILLED_BYTES };
        let mut logins = Vec::new();
        for (name, value) in &mut headers.0 {
            let is_for_all = carries_credentials(name);
            let is_named = |key: &Key| key.headers.iter().any(|it| it.eq_ignore_ascii_case(name));
            filler.keys.clear();
            filler.keys.extend(self.iter().filter(|key| is_for_all || is_named(key)));
            if filler.keys.is_empty() {
                continue;
            }
            if let Some(filled) = filler.replace(value)? {
                *value = filled;
            } else if let Some(login) = basic_login(value)
                && let Some(filled) = filler.replace(&login)?
            {
                let filled = STANDARD.encode(filled);
                if logins.is_empty() && filled.len() <= MAX_LOGIN_BYTES {
                    logins.push(Pattern::new(filled.as_bytes(), STANDARD.encode(login).as_bytes()));
                }
                *value = format!("Basic {filled}").into_bytes();
            }
        }
        Ok(logins)
    }
}

impl Filler<'_> {
    /// `None` if there is no placeholder. What was put in is not searched again.
    fn replace(&mut self, text: &[u8]) -> Result<Option<Vec<u8>>, InterceptError> {
        let mut filled = Vec::new();
        let mut rest = text;
        while let Some((start, key)) = find(&self.keys, rest) {
            let value = key.value.expose().as_bytes();
            self.budget =
                self.budget.checked_sub(value.len()).ok_or(InterceptError::TooManyPlaceholders)?;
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
}

fn find<'a>(keys: &[&'a Key], text: &[u8]) -> Option<(usize, &'a Key)> {
    (0..text.len()).find_map(|start| {
        let starts_here = |key: &&&Key| text[start..].starts_with(key.placeholder.as_bytes());
        keys.iter().find(starts_here).map(|&key| (start, key))
    })
}

fn carries_credentials(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    let mut words = name.split(['-', '_']);
    words.clone().any(|word| CREDENTIAL_WORDS.iter().any(|ending| word.ends_with(ending)))
        && !words.any(|word| DATA_WORDS.contains(&word))
}

fn basic_login(value: &[u8]) -> Option<Vec<u8>> {
    let unpadded =
        strip_prefix(value, "Basic ")?.trim_ascii().split(|&byte| byte == b'=').next()?;
    STANDARD_NO_PAD.decode(unpadded).ok()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use wire::Secret;

    use super::*;

    /// `<a>` may also go into `X-Custom`.
    fn keys(pairs: &[(&str, &str)]) -> Result<Keys, SetupError> {
        let mut keys = Keys::default();
        for &(placeholder, value) in pairs {
            keys.add(&Key {
                placeholder: placeholder.into(),
                value: Secret::new(value),
                hosts: Vec::new(),
                headers: Vec::from_iter((placeholder == "<a>").then(|| "x-custom".into())),
            })?;
        }
        Ok(keys)
    }

    fn filled(pairs: &[(&str, &str)], name: &str, value: &str) -> Result<String, InterceptError> {
        let mut headers = Fields(vec![(name.into(), value.into())]);
        keys(pairs).unwrap().fill(&mut headers)?;
        Ok(String::from_utf8(headers.0.remove(0).1).unwrap())
    }

    #[test]
    fn a_key_goes_only_into_headers_for_credentials_and_those_named_for_it() {
        let fill = |name| filled(&[("<a>", "1"), ("<b>", "2")], name, "<a><b>").unwrap();
        let vendors = "Authorization Proxy-Authorization Cookie X-API-Key api-key apikey \
            x-goog-api-key xi-api-key PRIVATE-TOKEN X-Auth-Token X-Vault-Token DD-API-KEY \
            Ocp-Apim-Subscription-Key CF-Access-Client-Secret X-Registry-Auth X-NuGet-ApiKey \
            api_key X-RapidAPI-Key X-Subscription-Token";
        for name in vendors.split(' ') {
            assert_eq!(fill(name), "12", "{name}");
        }
        let others = "User-Agent Referer Origin X-Request-Id Content-Type Content-Disposition \
            Idempotency-Key X-Amz-Meta-Api-Key X-Cache-Key Sec-WebSocket-Key X-Author X-Keyword";
        for name in others.split(' ') {
            assert_eq!(fill(name), "<a><b>", "{name}");
        }
        assert_eq!(fill("X-Custom"), "1<b>");
    }

    #[test]
    fn a_key_that_spells_a_placeholder_is_left_as_it_is() {
        assert_eq!(filled(&[("<a>", "<b>"), ("<b>", "2")], "key", "<a><b>").unwrap(), "<b>2");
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
        assert!(filled(&[("<a>", &long)], "key", &"<a>".repeat(16)).is_ok());
        assert!(filled(&[("<a>", &long)], "key", &"<a>".repeat(17)).is_err());
    }

    #[test]
    fn a_key_that_would_split_a_header_is_refused() {
        for pair in [("<a>", "1\r\nx: y"), ("<a>", "\0"), ("<a>", ""), ("<a>", " "), ("", "1")] {
            assert!(keys(&[pair]).is_err());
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
