//! Every response, with the headers that keep other pages away from ours.

use anyhow::Result;
use bytes::Bytes;
use http_body_util::Full;
use hyper::header::CONTENT_TYPE;
use hyper::{Response, StatusCode};
use report::error;
use serde_json::json;
use workspace::Outdated;

use super::looks::Busy;

pub(super) type Answer = Response<Full<Bytes>>;

const JSON: &str = "application/json";
const HEADERS: [(&str, &str); 7] = [
    // With no trusted type, the browser itself refuses to take any string for markup.
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
         base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
         require-trusted-types-for 'script'; trusted-types 'none'",
    ),
    ("x-frame-options", "DENY"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "same-origin"),
    ("cache-control", "no-store"),
];

pub(super) fn new(status: StatusCode, kind: &str, body: impl Into<Bytes>) -> Answer {
    let begun = Response::builder().status(status);
    let begun = begun.header(CONTENT_TYPE, format!("{kind}; charset=utf-8"));
    let whole = HEADERS.into_iter().fold(begun, |it, (name, value)| it.header(name, value));
    whole.body(Full::new(body.into())).expect("the headers are ours")
}

pub(super) fn text(status: StatusCode, words: &str) -> Answer {
    new(status, "text/plain", format!("{words}\n"))
}

pub(super) fn of_call(outcome: Result<String>) -> Answer {
    let error = match outcome {
        Ok(json) => return new(StatusCode::OK, JSON, json),
        Err(error) => error,
    };
    let (status, kind, words) = if let Some(outdated) = error::find::<Outdated>(&error) {
        (StatusCode::CONFLICT, "outdated", outdated.to_string())
    } else if let Some(busy) = error::find::<Busy>(&error) {
        (StatusCode::CONFLICT, "busy", busy.to_string())
    } else {
        (StatusCode::UNPROCESSABLE_ENTITY, "failed", error::describe(&error))
    };
    new(status, JSON, json!({"kind": kind, "error": words}).to_string())
}
