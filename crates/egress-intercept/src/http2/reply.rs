//! The client's side of one stream, and what it is told of a failure.

use std::future::poll_fn;

use ::http::header::CONTENT_TYPE;
use ::http::{HeaderMap, Method, Request, Response, StatusCode};
use bytes::Bytes;
use h2::server::SendResponse;
use h2::{Reason, RecvStream, SendStream};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use wire::egress::REASON_HEADER;

use super::flow::Gone;
use super::message;
use crate::InterceptError;
use crate::http::Fields;

const GRPC: &str = "application/grpc";
const ESCAPED_IN_GRPC: &AsciiSet = &CONTROLS.add(b'%');

pub(super) struct Reply {
    respond: SendResponse<Bytes>,
    /// From the final head on.
    body: Option<SendStream<Bytes>>,
    is_grpc: bool,
    is_head: bool,
}

impl Reply {
    pub(super) fn new(request: &Request<RecvStream>, respond: SendResponse<Bytes>) -> Self {
        let media_type = request.headers().get(CONTENT_TYPE).and_then(|it| it.to_str().ok());
        let is_grpc = media_type.and_then(|it| it.split(['+', ';']).next()) == Some(GRPC);
        Self { respond, body: None, is_grpc, is_head: request.method() == Method::HEAD }
    }

    pub(super) fn has_begun(&self) -> bool {
        self.body.is_some()
    }

    /// For work before the final head.
    pub(super) async fn unless_cancelled<T>(
        &mut self,
        work: impl Future<Output = T>,
    ) -> Result<T, Gone> {
        tokio::select! {
            biased;
            _ = poll_fn(|context| self.respond.poll_reset(context)) => Err(Gone::Receiver),
            done = work => Ok(done),
        }
    }

    pub(super) fn inform(&mut self, head: Response<()>) -> Result<(), Gone> {
        self.respond.send_informational(head).map_err(|_| Gone::Receiver)
    }

    pub(super) fn begin(
        &mut self,
        head: Response<()>,
        is_all: bool,
    ) -> Result<&mut SendStream<Bytes>, Gone> {
        let body = self.respond.send_response(head, is_all).map_err(|_| Gone::Receiver)?;
        Ok(self.body.insert(body))
    }

    pub(super) fn reset(&mut self, reason: Reason) {
        self.respond.send_reset(reason);
    }

    /// Says why, where the client will look. Any other answer that has begun can only be cut short.
    pub(super) fn fail(&mut self, failure: &InterceptError) {
        if self.explain(failure).is_none() {
            self.reset(Reason::INTERNAL_ERROR);
        }
    }

    fn explain(&mut self, failure: &InterceptError) -> Option<()> {
        let text = format!("egress: {failure}");
        let mut fields = Fields::default();
        fields.set(REASON_HEADER, failure.code());
        if self.is_grpc {
            fields.set("grpc-status", grpc_status(failure));
            fields.set("grpc-message", utf8_percent_encode(&text, ESCAPED_IN_GRPC).to_string());
        }
        if let Some(body) = &mut self.body {
            let trailers = message::fields(fields).ok().filter(|_| self.is_grpc)?;
            return body.send_trailers(trailers).ok();
        }
        let (status, media_type) =
            if self.is_grpc { (StatusCode::OK, GRPC) } else { (failure.status(), "text/plain") };
        fields.set("content-type", media_type);
        let has_body = !self.is_grpc && !self.is_head;
        let body = self.begin(head(status, message::fields(fields).ok()?), !has_body).ok()?;
        if has_body {
            body.send_data((text + "\n").into(), true).ok()?;
        }
        Some(())
    }
}

fn head(status: StatusCode, fields: HeaderMap) -> Response<()> {
    let mut head = Response::new(());
    (*head.status_mut(), *head.headers_mut()) = (status, fields);
    head
}

/// `PERMISSION_DENIED`, `INTERNAL`, or `UNAVAILABLE`, which a client may try again.
fn grpc_status(failure: &InterceptError) -> &'static str {
    match failure {
        _ if failure.is_refusal() => "7",
        InterceptError::Unreadable(_) | InterceptError::BadResponse(_) => "13",
        _ => "14",
    }
}
