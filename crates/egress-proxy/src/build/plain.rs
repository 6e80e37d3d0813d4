//! Passes one plain HTTP request on, over a connection of its own.

use std::io;

use egress_policy::Hostname;
use hyper::body::Incoming;
use hyper::client::conn::http1;
use hyper::header::{CONNECTION, HOST, HeaderMap, HeaderValue};
use hyper::{Request, Response, Uri};
use hyper_util::rt::TokioIo;
use tokio::io::DuplexStream;

use crate::refusal::Refusal;

pub(super) async fn forward(
    host: &Hostname,
    origin: DuplexStream,
    mut request: Request<Incoming>,
) -> Result<Response<Incoming>, Refusal> {
    *request.uri_mut() = request.uri().path_and_query().cloned().map(Uri::from).unwrap_or_default();
    let headers = request.headers_mut();
    drop_hop_headers(headers);
    // Another name could lead to another site at the same address.
    headers.insert(HOST, HeaderValue::from_str(host.as_str()).map_err(io::Error::other)?);
    headers.insert(CONNECTION, HeaderValue::from_static("close"));

    let origin = TokioIo::new(origin);
    let exchange = async {
        let handshake = http1::Builder::new().preserve_header_case(true).handshake(origin);
        let (mut sender, connection) = handshake.await?;
        tokio::spawn(connection);
        sender.send_request(request).await
    };
    let mut response = exchange.await.map_err(io::Error::other)?;
    drop_hop_headers(response.headers_mut());
    Ok(response)
}

fn drop_hop_headers(headers: &mut HeaderMap) {
    for name in ["connection", "keep-alive", "proxy-authorization", "proxy-connection", "upgrade"] {
        headers.remove(name);
    }
}
