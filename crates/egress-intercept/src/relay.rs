//! Relays HTTP/1.1 between the two TLS sessions.
//!
//! The client's connection mirrors the origin's: when one ends or breaks, so does the other, and
//! the client's own rules for retrying apply as they would without us.

use std::future::{pending, poll_fn};
use std::io::Cursor;
use std::pin::pin;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use egress_policy::Hostname;
use http_body_util::{Either, Full};
use hyper::body::Incoming;
use hyper::client::conn::http1::{Connection, SendRequest};
use hyper::header::{CONNECTION, CONTENT_TYPE, HeaderValue};
use hyper::service::service_fn;
use hyper::{Request, Response, StatusCode, client, server};
use hyper_util::rt::TokioIo;
use tokio::io::{self, AsyncReadExt, AsyncWriteExt};
use tokio::sync::Mutex;

use crate::{Failure, Interceptor, Stream, screen};

/// The size of each of hyper's buffers, and so of the largest head.
const BUFFER_BYTES: usize = 32 << 10;
const MAX_RESPONSE_HEADERS: usize = 256;

type Body = Either<Incoming, Full<Bytes>>;

pub(crate) async fn run(
    interceptor: &Interceptor,
    host: &Hostname,
    client: impl Stream,
    origin: Result<impl Stream, Failure>,
) -> Result<(), Failure> {
    let (origin, origin_connection) = match speak_http(origin).await {
        Ok((sender, connection)) => (Ok(sender), Some(connection)),
        Err(failure) => (Err(failure), None),
    };
    let upgraded = &AtomicBool::new(false);
    let link = Mutex::new(Link { interceptor, host, origin, upgraded });
    {
        let service =
            service_fn(|request| Box::pin(async { link.lock().await.answer(request).await }));
        let mut serving = server::conn::http1::Builder::new()
            .max_buf_size(BUFFER_BYTES)
            .preserve_header_case(true)
            .auto_date_header(false)
            .serve_connection(TokioIo::new(client), service);
        // Ends with the origin's HTTP, and gives its stream back if another protocol follows.
        let mut asking = pin!(async {
            let Some(connection) = origin_connection else { return pending().await };
            // Its errors also reach the request or the body that they concern.
            let origin = connection.without_shutdown().await.ok();
            let _last_response_seen = link.lock().await;
            origin.filter(|_| upgraded.load(Relaxed))
        });

        let (served, upgraded_origin) = tokio::select! {
            biased;
            served = poll_fn(|context| serving.poll_without_shutdown(context)) => {
                let upgraded = served.is_ok() && upgraded.load(Relaxed);
                (served, if upgraded { asking.await } else { None })
            }
            origin = &mut asking => {
                if origin.is_none() {
                    std::pin::Pin::new(&mut serving).graceful_shutdown();
                }
                (poll_fn(|context| serving.poll_without_shutdown(context)).await, origin)
            }
        };

        let client = serving.into_parts();
        let mut client = resume(client.read_buf, client.io);
        // Either side may hang up at any time, as in a plain tunnel, so that is no failure.
        let _ = match (served, upgraded_origin) {
            (Ok(()), Some(origin)) => {
                let mut origin = resume(origin.read_buf, origin.io);
                io::copy_bidirectional(&mut client, &mut origin).await.map(drop)
            }
            (Ok(()), None) => client.shutdown().await,
            (Err(error), _) if error.is_parse() => return Err(Failure::BadRequest(error)),
            (Err(_), _) => Ok(()),
        };
    }
    link.into_inner().origin.map(drop)
}

/// What lasts from one request of a connection to the next.
struct Link<'a> {
    interceptor: &'a Interceptor,
    host: &'a Hostname,
    /// The way to the origin, until a failure ends the connection.
    origin: Result<SendRequest<Incoming>, Failure>,
    /// Whether the origin has agreed to switch protocols.
    upgraded: &'a AtomicBool,
}

impl Link<'_> {
    /// An error hangs up on the client.
    async fn answer(&mut self, mut request: Request<Incoming>) -> hyper::Result<Response<Body>> {
        if let Err(failure) = self.prepare(&mut request) {
            return Ok(self.fail(failure));
        }
        let origin = match &mut self.origin {
            Ok(origin) => origin,
            Err(failure) => return Ok(explain(failure)),
        };
        origin.ready().await?;
        let response = match origin.send_request(request).await {
            Err(error) if error.is_parse() => return Ok(self.fail(Failure::BadResponse(error))),
            other => other?,
        };
        self.upgraded.store(response.status() == StatusCode::SWITCHING_PROTOCOLS, Relaxed);
        Ok(response.map(Either::Left))
    }

    fn prepare(&self, request: &mut Request<Incoming>) -> Result<(), Failure> {
        screen::check(request, self.host)?;
        self.interceptor.site(self.host)?.keys.fill(request.headers_mut())
    }

    fn fail(&mut self, failure: Failure) -> Response<Body> {
        let response = explain(&failure);
        self.origin = Err(failure);
        response
    }
}

async fn speak_http<S: Stream>(
    origin: Result<S, Failure>,
) -> Result<(SendRequest<Incoming>, Connection<TokioIo<S>, Incoming>), Failure> {
    client::conn::http1::Builder::new()
        .max_buf_size(BUFFER_BYTES)
        .max_headers(MAX_RESPONSE_HEADERS)
        .preserve_header_case(true)
        .handshake(TokioIo::new(origin?))
        .await
        .map_err(Failure::BadResponse)
}

fn explain(failure: &Failure) -> Response<Body> {
    let mut response = Response::new(Either::Right(format!("egress: {failure}\n").into()));
    *response.status_mut() = failure.status();
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("text/plain"));
    response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
    response
}

/// The stream as hyper left it, with the bytes that it had read ahead.
fn resume(read_ahead: Bytes, stream: TokioIo<impl Stream>) -> impl Stream {
    let (reader, writer) = io::split(stream.into_inner());
    io::join(Cursor::new(read_ahead).chain(reader), writer)
}
