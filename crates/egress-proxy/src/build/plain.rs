//! Passes one plain HTTP request on, over a connection of its own.

use std::io;
use std::pin::pin;
use std::sync::Arc;

use egress_policy::HTTP_PORT;
use hyper::body::Incoming;
use hyper::client::conn::http1;
use hyper::header::{CONNECTION, HOST, HeaderMap, HeaderValue};
use hyper::{Request, Response, Uri};
use hyper_util::rt::TokioIo;
use tokio::io::{DuplexStream, copy_bidirectional_with_sizes, duplex};
use tokio::sync::oneshot;

use super::proxy::{BuildProxy, Reached};
use crate::metered::Metered;
use crate::refusal::Refusal;
use crate::relay::until_silent;

const BUFFER: usize = 64 << 10;

pub(super) async fn forward(
    proxy: Arc<BuildProxy>,
    reached: Reached,
    mut request: Request<Incoming>,
) -> Result<Response<Incoming>, Refusal> {
    *request.uri_mut() = request.uri().path_and_query().cloned().map(Uri::from).unwrap_or_default();
    let headers = request.headers_mut();
    drop_hop_headers(headers);
    // Another name could lead to another site at the same address.
    headers.insert(HOST, HeaderValue::from_str(reached.host.as_str()).map_err(io::Error::other)?);
    headers.insert(CONNECTION, HeaderValue::from_static("close"));

    let origin = TokioIo::new(audited(proxy, reached).await?);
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

/// The origin, behind a tunnel that lasts for as long as the response's body is read.
async fn audited(proxy: Arc<BuildProxy>, mut reached: Reached) -> Result<DuplexStream, Refusal> {
    let (opened, outcome) = oneshot::channel();
    tokio::spawn(async move {
        let tunnel = match proxy.open(&reached.host, HTTP_PORT, reached.address).await {
            Ok(tunnel) => tunnel,
            Err(refusal) => return drop(opened.send(Err(refusal))),
        };
        let (near, stream) = duplex(BUFFER);
        opened.send(Ok(near)).ok();
        let mut client = Metered { stream, traffic: &tunnel.traffic };
        let copy = async {
            let origin = &mut reached.origin;
            copy_bidirectional_with_sizes(&mut client, origin, BUFFER, BUFFER).await.map(drop)
        };
        let end = tunnel.carry(pin!(until_silent(copy, &tunnel.traffic, &proxy.limits))).await;
        tunnel.close(end);
    });
    outcome.await.map_err(io::Error::other)?
}

fn drop_hop_headers(headers: &mut HeaderMap) {
    for name in ["connection", "keep-alive", "proxy-authorization", "proxy-connection", "upgrade"] {
        headers.remove(name);
    }
}
