//! Reads what a client sends before its tunnel opens: the request head, then the ClientHello.

use std::convert::Infallible;
use std::future::ready;
use std::sync::OnceLock;

use bytes::Bytes;
use egress_policy::{Denial, HelloError, HelloReader, Hostname};
use http_body_util::Empty;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, Uri};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncReadExt, join, sink};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::ProxyLimits;
use crate::refusal::Refusal;

/// The request line. Headers decide nothing and may hold keys, so they are not kept.
pub struct Head {
    pub method: Method,
    pub uri: Uri,
    /// What arrived after the head.
    pub rest: Bytes,
}

/// `None` if the client left without asking, as a health check does.
pub async fn read_head(
    client: &mut TcpStream,
    limits: &ProxyLimits,
) -> Result<Option<Head>, Refusal> {
    let line = OnceLock::new();
    let service = service_fn(|request: Request<_>| {
        let (head, _) = request.into_parts();
        line.set((head.method, head.uri)).ok();
        ready(Ok::<_, Infallible>(Response::new(Empty::<Bytes>::new())))
    });
    // hyper's answers go nowhere: those to bad requests have no body, and ours must say why.
    let connection = http1::Builder::new()
        .half_close(true)
        .keep_alive(false)
        .auto_date_header(false)
        .header_read_timeout(None)
        .max_header_size(limits.header_bytes)
        .serve_connection(TokioIo::new(join(client, sink())), service)
        .without_shutdown();
    let rest = match timeout(limits.handshake, connection).await {
        Ok(Ok(parts)) => parts.read_buf,
        Ok(Err(error)) if error.is_parse_too_large() => return Err(Refusal::HeadTooLarge),
        Ok(Err(error)) if error.is_parse() => return Err(Denial::Malformed.into()),
        Ok(Err(_)) => return Ok(None),
        Err(_) => return Err(Refusal::TooSlow),
    };
    Ok(line.into_inner().map(|(method, uri)| Head { method, uri, rest }))
}

/// Returns the server name and every byte that was read, `first` included.
pub async fn read_hello(
    client: &mut TcpStream,
    first: &[u8],
    limits: &ProxyLimits,
) -> Result<(Hostname, Vec<u8>), Refusal> {
    let mut reader = HelloReader::default();
    let name = async {
        let mut found = reader.push(first)?;
        let mut chunk = Vec::with_capacity(4096);
        loop {
            if let Some(name) = found {
                return Ok(name);
            }
            chunk.clear();
            match client.read_buf(&mut chunk).await {
                Ok(1..) => found = reader.push(&chunk)?,
                _ => return Err(HelloError::NotTls),
            }
        }
    };
    let name = timeout(limits.handshake, name).await.map_err(|_| Refusal::TooSlow)?;
    Ok((name.map_err(Denial::Hello)?, reader.into_bytes()))
}
