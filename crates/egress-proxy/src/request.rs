//! Reads what a client sends before its tunnel opens: the request head, then the ClientHello.

use std::future::poll_fn;
use std::io::ErrorKind;
use std::mem::MaybeUninit;
use std::task::{Poll, ready};
use std::time::Duration;

use egress_policy::{Denial, HelloError, HelloReader, Hostname};
use httparse::Status;
use hyper::{Method, Uri};
use tokio::time::timeout;

use crate::ProxyLimits;
use crate::refusal::Refusal;
use crate::socket::{Socket, Way};

const MAX_HEADERS: usize = 100;
const READ_BYTES: usize = 4096;

/// The request line. Headers decide nothing and may hold keys, so they are not kept.
pub struct Head {
    pub method: Method,
    pub uri: Uri,
    /// What arrived after the head.
    pub rest: Vec<u8>,
}

/// `None` if the client left without asking, as a health check does.
pub async fn read_head(client: &Socket, limits: &ProxyLimits) -> Result<Option<Head>, Refusal> {
    let mut received = Vec::new();
    read_until(client, limits.handshake, move |bytes| {
        // So that a head which comes byte by byte is not parsed for each.
        let is_worth_parsing = received.is_empty() || bytes.contains(&b'\n');
        received.extend_from_slice(bytes);
        if is_worth_parsing || received.len() >= limits.header_bytes {
            return parse_head(&received, limits.header_bytes);
        }
        Ok(None)
    })
    .await
}

/// Returns the server name and every byte that was read, `first` included.
pub async fn read_hello(
    client: &Socket,
    first: &[u8],
    limits: &ProxyLimits,
) -> Result<(Hostname, Vec<u8>), Refusal> {
    let mut reader = HelloReader::default();
    let mut push = |bytes: &[u8]| Ok(reader.push(bytes).map_err(Denial::Hello)?);
    let name = match push(first)? {
        None => read_until(client, limits.handshake, push).await?,
        whole => whole,
    };
    Ok((name.ok_or(Denial::Hello(HelloError::NotTls))?, reader.into_bytes()))
}

/// Hands `find` each piece that arrives until it has found something. `None` if the client leaves.
async fn read_until<Found>(
    client: &Socket,
    time_limit: Duration,
    mut find: impl FnMut(&[u8]) -> Result<Option<Found>, Refusal>,
) -> Result<Option<Found>, Refusal> {
    let reading = poll_fn(|context| {
        loop {
            let read = || match client.receive(&mut [MaybeUninit::uninit(); READ_BYTES])? {
                [] => Err(ErrorKind::UnexpectedEof.into()),
                bytes => Ok(find(bytes)),
            };
            match ready!(client.poll_call(Way::Read, context, read)) {
                Ok(Ok(None)) => {}
                outcome => return Poll::Ready(outcome.unwrap_or(Ok(None))),
            }
        }
    });
    timeout(time_limit, reading).await.map_err(|_| Refusal::TooSlow)?
}

/// `None` while more is needed.
fn parse_head(received: &[u8], max_bytes: usize) -> Result<Option<Head>, Refusal> {
    let mut headers = [MaybeUninit::uninit(); MAX_HEADERS];
    let mut request = httparse::Request::new(&mut []);
    let allowed = &received[..received.len().min(max_bytes)];
    let length = match request.parse_with_uninit_headers(allowed, &mut headers) {
        Ok(Status::Complete(length)) => length,
        Ok(Status::Partial) if allowed.len() < max_bytes => return Ok(None),
        Ok(Status::Partial) | Err(httparse::Error::TooManyHeaders) => {
            return Err(Refusal::HeadTooLarge);
        }
        Err(_) => return Err(Denial::Malformed.into()),
    };
    let method = request.method.and_then(|method| method.parse().ok());
    let uri = request.path.and_then(|target| target.parse().ok());
    let (method, uri) = method.zip(uri).ok_or(Denial::Malformed)?;
    Ok(Some(Head { method, uri, rest: received[length..].into() }))
}
