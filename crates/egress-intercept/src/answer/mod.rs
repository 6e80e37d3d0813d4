//! Passes an origin's answer on with its keys masked, or not at all.

mod body;
mod coding;
mod content;
mod grpc;
mod packed;
mod range;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;

pub(crate) use self::content::{Content, SMALL_WAIT};
pub(crate) use self::range::RANGE_HEADERS;
use self::range::Range;
use crate::InterceptError;
use crate::http::{Fields, RequestHead, ResponseHead, number};
use crate::lane::{Halt, Lane};
use crate::mask::Mask;

/// What of a request decides how its answer is read.
pub(crate) struct RequestFacts {
    pub(crate) is_head: bool,
    is_1_1: bool,
    is_for_a_websocket: bool,
    range: Range,
}

/// What follows an answer on its connection.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Next {
    Request,
    WebSocket,
    Close,
}

impl RequestFacts {
    /// Takes back each offer that would let the origin answer in a way that we cannot search.
    /// `reach` is the most bytes that a key can take.
    pub(crate) fn for_a_readable_answer(request: &mut RequestHead, reach: usize) -> Self {
        let range = Range::widen(request, reach as u64);
        let fields = &mut request.fields;
        for offer in ["Accept-Encoding", "Grpc-Accept-Encoding", "Connect-Accept-Encoding"] {
            if fields.has(offer) {
                fields.set(offer, "identity");
            }
        }
        fields.remove("Sec-WebSocket-Extensions");
        let is_for_a_websocket = fields.is("Upgrade", "websocket");
        if !is_for_a_websocket {
            fields.remove("Upgrade");
        }
        Self {
            is_head: request.method == "HEAD",
            is_1_1: request.is_1_1,
            is_for_a_websocket,
            range,
        }
    }
}

/// Sets `has_begun` before the client can have seen any of the final answer. The end of that may
/// be left unsent in the lane.
pub(crate) async fn pass(
    down: &mut Lane<'_>,
    asked: &RequestFacts,
    mask: Mask<'_>,
    has_begun: &mut bool,
) -> Result<Next, Halt> {
    loop {
        let Some(head) =
            ResponseHead::take(&mut down.arrived).map_err(InterceptError::BadResponse)?
        else {
            down.more().await?;
            continue;
        };
        let next = match head.status {
            101 => Some(switch(&head, asked)?),
            ..200 => None,
            204 | 304 => Some(Next::Request),
            _ if asked.is_head => Some(Next::Request),
            _ => return body::pass(down, head, asked, mask, has_begun).await,
        };
        write_head(head, &mask, &mut down.out);
        if let Some(next) = next {
            *has_begun = true;
            return Ok(next);
        }
    }
}

fn switch(head: &ResponseHead, asked: &RequestFacts) -> Result<Next, InterceptError> {
    if !asked.is_for_a_websocket || !head.fields.is("Upgrade", "websocket") {
        return Err(InterceptError::Unreadable("it switches to a protocol that was not offered"));
    }
    if head.fields.list("Sec-WebSocket-Extensions").next().is_some() {
        return Err(InterceptError::Unreadable(
            "it uses a WebSocket extension that was not offered",
        ));
    }
    Ok(Next::WebSocket)
}

fn write_head(mut head: ResponseHead, mask: &Mask, out: &mut Vec<u8>) {
    head.reason = mask.another(false).whole(&head.reason);
    mask_fields(&mut head.fields, mask);
    head.write(out);
}

pub(crate) fn mask_fields(fields: &mut Fields, mask: &Mask) {
    let mask = mask.another(false);
    for (name, value) in &mut fields.0 {
        if name.ends_with("-bin") {
            mask_binary(value, &mask);
        }
        // A very short key must not garble the framing.
        let frames = (name.eq_ignore_ascii_case("Content-Length") && number(value).is_some())
            || (name.eq_ignore_ascii_case("Transfer-Encoding") && value == b"chunked");
        if !frames {
            *name = String::from_utf8_lossy(&mask.whole(name.as_bytes())).into_owned();
            *value = mask.whole(value);
        }
    }
}

/// gRPC's binary metadata is the Base64 of something that states lengths, which must stay true.
fn mask_binary(value: &mut Vec<u8>, mask: &Mask) {
    let digits = value.strip_suffix(b"==").or(value.strip_suffix(b"=")).unwrap_or(value);
    let padding = &value[digits.len()..];
    if let Ok(bytes) = STANDARD_NO_PAD.decode(digits) {
        let masked = STANDARD_NO_PAD.encode(mask.another(true).whole(&bytes));
        *value = [masked.as_bytes(), padding].concat();
    }
}
