//! Answers a registry's challenge.

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::{Client, Url};
use serde::Deserialize;

use super::body_of;
use crate::login::{self, Login};

#[derive(Deserialize)]
struct Grant {
    token: Option<String>,
    access_token: Option<String>,
}

/// The `Authorization` for a request that got this `WWW-Authenticate`.
pub(super) async fn answer(
    http: &Client,
    registry: &str,
    is_plain: bool,
    challenge: &str,
) -> Result<String> {
    let login = login::at(registry).await?;
    let basic = login.map(|Login { username, secret }| {
        format!("Basic {}", BASE64_STANDARD.encode(format!("{username}:{secret}")))
    });
    let (scheme, _) = challenge.split_once(' ').unwrap_or((challenge, ""));
    if scheme.eq_ignore_ascii_case("basic") {
        return basic.context("it asks for a login");
    }
    let realm: Url =
        parameter(challenge, "realm").context("it asks for an unknown kind of login")?.parse()?;
    ensure!(is_plain || realm.scheme() == "https", "it asks for the login over plain HTTP");
    let scopes = parameter(challenge, "scope").into_iter().flat_map(str::split_whitespace);
    let service = parameter(challenge, "service").map(|service| ("service", service));
    let query = Vec::from_iter(scopes.map(|scope| ("scope", scope)).chain(service));
    let mut request = http.get(realm).query(&query);
    if let Some(basic) = basic {
        request = request.header("authorization", basic);
    }
    let response = request.send().await?;
    if !response.status().is_success() {
        bail!("it refused the login ({})", response.status());
    }
    let grant: Option<Grant> = serde_json::from_slice(&body_of(response).await?).ok();
    let token = grant.and_then(|grant| grant.token.or(grant.access_token));
    Ok(format!("Bearer {}", token.context("it gave no token")?))
}

/// A scope holds commas, so the quotes are what ends a value.
fn parameter<'a>(challenge: &'a str, name: &str) -> Option<&'a str> {
    challenge.split_once(&format!("{name}=\""))?.1.split('"').next()
}
