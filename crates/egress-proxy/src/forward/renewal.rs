//! A running app's token cannot change, so once the deadline has moved, its forward puts the
//! current token in the place of an earlier one. Both are equally long, so any protocol passes.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::{io, mem};

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use egress_policy::Filter;
use serde_json::{Map, Value};
use wire::Secret;

use crate::lock;

const EXPIRY: &str = "exp";

/// The renewed token of each forward that has one, by the forward's name.
#[derive(Clone, Default)]
pub struct Tokens(Arc<Mutex<BTreeMap<String, Arc<ForwardToken>>>>);

struct ForwardToken {
    text: Vec<u8>,
    /// How much of `text` comes before the expiry, and so begins every earlier token too.
    stem: usize,
    expiry: u64,
    other_claims: Map<String, Value>,
}

/// Renews the tokens on one connection.
pub(super) struct TokenRenewal<'a> {
    tokens: &'a Tokens,
    forward: &'a str,
    /// What may be the start of a token. Only what follows the stem has been held back.
    seen: Vec<u8>,
    held: usize,
}

impl Tokens {
    /// Runs `then` only if every token is good until `deadline`. If that succeeds, each takes the
    /// place of any that expires sooner.
    pub fn renew(
        &self,
        tokens: &BTreeMap<String, Secret>,
        deadline: u64,
        then: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let mut renewed = BTreeMap::<_, Arc<ForwardToken>>::new();
        for (forward, token) in tokens {
            let token =
                ForwardToken::parse(token.expose().as_bytes()).context("a token is malformed")?;
            ensure!(token.expiry >= deadline, "a token would expire before the deadline");
            renewed.insert(forward.clone(), Arc::new(token));
        }
        then()?;
        let mut all = lock(&self.0);
        renewed.retain(|forward, new| all.get(forward).is_none_or(|old| old.expiry <= new.expiry));
        all.extend(renewed);
        Ok(())
    }

    pub(super) fn renewal<'a>(&'a self, forward: &'a str) -> TokenRenewal<'a> {
        TokenRenewal { tokens: self, forward, seen: Vec::new(), held: 0 }
    }
}

impl ForwardToken {
    fn parse(text: &[u8]) -> Option<Self> {
        let mut parts = text.split(|&byte| byte == b'.');
        let (header, payload) = (parts.next()?, URL_SAFE_NO_PAD.decode(parts.next()?).ok()?);
        let mut other_claims: Map<_, _> = serde_json::from_slice(&payload).ok()?;
        let expiry = other_claims.remove(EXPIRY)?.as_u64()?;
        let before = str::from_utf8(&payload).ok()?.find(&format!("\"{EXPIRY}\""))?;
        Some(Self {
            text: text.into(),
            stem: header.len() + 1 + before * 4 / 3,
            expiry,
            other_claims,
        })
    }

    /// Whether `text` is like the start of an earlier token.
    fn could_follow(&self, text: &[u8]) -> bool {
        let fits = |(index, (&byte, &own)): (usize, (&u8, &u8))| match own {
            _ if index < self.stem => byte == own,
            b'.' => byte == b'.',
            _ => byte.is_ascii_alphanumeric() || b"-_".contains(&byte),
        };
        text.len() <= self.text.len() && text.iter().zip(&self.text).enumerate().all(fits)
    }

    /// The signature decides nothing: whoever reaches the forward was given a token for it.
    fn follows(&self, text: &[u8]) -> bool {
        Self::parse(text)
            .is_some_and(|it| it.expiry < self.expiry && it.other_claims == self.other_claims)
    }
}

impl TokenRenewal<'_> {
    fn token(&self) -> Option<Arc<ForwardToken>> {
        lock(&self.tokens.0).get(self.forward).cloned()
    }

    fn take(&mut self, byte: u8, token: &ForwardToken, out: &mut Vec<u8>) {
        self.seen.push(byte);
        self.held += 1;
        if !token.could_follow(&self.seen) {
            self.release(out);
            let is_start = |&start: &usize| {
                self.seen.len() - start <= token.stem && token.could_follow(&self.seen[start..])
            };
            self.seen.drain(..(1..self.seen.len()).find(is_start).unwrap_or(self.seen.len()));
        } else if self.seen.len() <= token.stem {
            self.release(out);
        } else if self.seen.len() == token.text.len() {
            if token.follows(&self.seen) {
                self.seen.clone_from(&token.text);
            }
            self.release(out);
            self.seen.clear();
        }
    }

    fn release(&mut self, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.seen[self.seen.len() - mem::take(&mut self.held)..]);
    }
}

impl Filter for TokenRenewal<'_> {
    fn unseen(&self) -> usize {
        if self.token().is_some() { 0 } else { usize::MAX }
    }

    fn pass<'a>(&mut self, mut bytes: &'a [u8]) -> io::Result<Cow<'a, [u8]>> {
        let Some(token) = self.token() else { return Ok(bytes.into()) };
        let mut out = Vec::with_capacity(bytes.len());
        loop {
            if self.seen.is_empty() {
                let plain = bytes.iter().take_while(|&&byte| byte != token.text[0]).count();
                out.extend_from_slice(&bytes[..plain]);
                bytes = &bytes[plain..];
            }
            let Some(&byte) = bytes.split_off_first() else { return Ok(out.into()) };
            self.take(byte, &token, &mut out);
        }
    }

    fn finish(&mut self) -> Vec<u8> {
        let mut rest = Vec::new();
        self.release(&mut rest);
        rest
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn token(audience: &str, expiry: u64, subject: &str) -> String {
        let claims = format!(r#"{{"aud":"{audience}","exp":{expiry},"sub":"{subject}"}}"#);
        let signature = format!("{expiry:x<32}");
        [r#"{"alg":"HS256"}"#, &claims, &signature].map(|it| URL_SAFE_NO_PAD.encode(it)).join(".")
    }

    fn renew(tokens: &Tokens, expiry: u64, deadline: u64, then: Result<()>) -> Result<()> {
        let token = Secret::new(token("api", expiry, "demo"));
        tokens.renew(&BTreeMap::from([("api".to_owned(), token)]), deadline, || then)
    }

    #[test]
    fn nothing_is_looked_at_until_a_renewal_has_succeeded() {
        let tokens = Tokens::default();
        let open = tokens.renewal("api");
        assert!(renew(&tokens, 2000, 2001, Ok(())).is_err());
        assert!(renew(&tokens, 2000, 2000, Err(anyhow::anyhow!("too late"))).is_err());
        assert_eq!(open.unseen(), usize::MAX);
        renew(&tokens, 2000, 2000, Ok(())).unwrap();
        assert_eq!((open.unseen(), tokens.renewal("other").unseen()), (0, usize::MAX));
    }

    #[test]
    fn only_the_inside_of_a_token_is_held_back() {
        let (tokens, old) = (Tokens::default(), token("api", 1000, "demo"));
        renew(&tokens, 2000, 2000, Ok(())).unwrap();
        for text in ["the", &old[..30], &token("nas", 1000, "demo"), &token("api", 1000, "a")] {
            assert_eq!(tokens.renewal("api").pass(text.as_bytes()).unwrap(), text.as_bytes());
        }
        let (mut cut, text) = (tokens.renewal("api"), &old.as_bytes()[..old.len() - 1]);
        assert_eq!([cut.pass(text).unwrap().into_owned(), cut.finish()].concat(), text);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(9), ..Default::default() })]

        #[test]
        fn an_earlier_token_of_the_forward_is_renewed_however_it_is_split(
            text in "(OLD|OLD|NAS|TWIN|LATER|eyJ|e|[ -@a-z]){0,12}",
            lengths in vec(1..60usize, 0..40),
        ) {
            let tokens = Tokens::default();
            renew(&tokens, 2000, 2000, Ok(())).unwrap();
            let with = |old: u64| {
                let others = [("NAS", "nas", 1000, "demo"), ("TWIN", "api", 1000, "twin")];
                let own = [("LATER", "api", 3000, "demo"), ("OLD", "api", old, "demo")];
                others.iter().chain(&own).fold(text.clone(), |text, &(mark, aud, exp, sub)| {
                    text.replace(mark, &token(aud, exp, sub))
                })
            };
            let (sent, mut renewal, mut out) = (with(1000), tokens.renewal("api"), Vec::new());
            let mut rest = sent.as_bytes();
            for length in lengths.into_iter().chain([usize::MAX]) {
                let piece = rest.split_off(..length.min(rest.len())).unwrap();
                out.extend_from_slice(&renewal.pass(piece).unwrap());
            }
            prop_assert_eq!(String::from_utf8(out).unwrap(), with(2000));
        }
    }
}
