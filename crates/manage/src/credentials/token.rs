//! JSON Web Tokens, signed with HS256 (RFC 7519).

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use hmac::{Hmac, Mac};
use serde_json::json;
use sha2::Sha256;
use wire::Secret;

/// The size of the hash, which RFC 7518 asks of the key.
pub(super) const SOUND_KEY_BYTES: usize = 32;

/// There is no `iat`: an API whose clock lags ours would refuse a fresh token.
pub(super) fn sign(key: &Secret, subject: &str, audience: &str, expiry: u64) -> Secret {
    let header = json!({"alg": "HS256", "typ": "JWT"});
    let claims = json!({"aud": audience, "exp": expiry, "sub": subject});
    let signed = [header, claims].map(|part| URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    let mac = Hmac::<Sha256>::new_from_slice(key.expose().as_bytes()).expect("any length will do");
    let signature = mac.chain_update(&signed).finalize().into_bytes();
    Secret::new(format!("{signed}.{}", URL_SAFE_NO_PAD.encode(signature)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_is_the_one_that_pyjwt_makes() {
        let token = sign(&Secret::new("k".repeat(32)), "demo", "api", 1_900_000_000);
        assert_eq!(
            token.expose(),
            "eyJhbGciOiJIUzI1NiIsInR5cCI6IkpXVCJ9.\
             eyJhdWQiOiJhcGkiLCJleHAiOjE5MDAwMDAwMDAsInN1YiI6ImRlbW8ifQ.\
             qhjQHZsdXSwCSAHQHQSe-kekT99EfZNElSGoCUTh4IA"
        );
    }
}
