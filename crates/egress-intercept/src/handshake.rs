//! TLS with both sides. The origin is offered the versions of HTTP that the client offers, and the
//! client gets the origin's choice, so the two speak what they would without us.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use rustls::server::Acceptor;
use tokio::time::timeout;
use tokio_rustls::{LazyConfigAcceptor, StartHandshake, client, server};

use crate::keyring::Site;
use crate::session::TlsSession;
use crate::{Connection, InterceptError};

const TIMEOUT: Duration = Duration::from_secs(15);
/// How much ciphertext may wait for a slow reader, in each direction.
const BUFFER_BYTES: Option<usize> = Some(32 << 10);

type ClientSession<S> = TlsSession<server::TlsStream<S>>;
type OriginSession<S> = TlsSession<client::TlsStream<S>>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Protocol {
    Http1,
    Http2,
}

/// A bad origin is explained to the client, so that handshake goes on regardless.
pub(crate) async fn both<Client: Connection, Origin: Connection>(
    site: Arc<Site>,
    client: Client,
    origin: Origin,
) -> Result<
    (Protocol, ClientSession<Client>, Result<OriginSession<Origin>, InterceptError>),
    InterceptError,
> {
    let hello = read_hello(client).await?;
    let offered = offered(&hello);
    let origin = connect(&site, &offered, origin).await;
    let plainest =
        if offered.contains(&Protocol::Http1) { Protocol::Http1 } else { Protocol::Http2 };
    let protocol = origin.as_ref().map_or(plainest, |(protocol, _)| *protocol);
    Ok((protocol, accept(&site, protocol, hello).await?, origin.map(|(_, session)| session)))
}

pub(crate) async fn with_client_alone<Client: Connection>(
    site: Arc<Site>,
    client: Client,
) -> Result<ClientSession<Client>, InterceptError> {
    accept(&site, Protocol::Http1, read_hello(client).await?).await
}

async fn read_hello<S: Connection>(client: S) -> Result<StartHandshake<S>, InterceptError> {
    let hello = LazyConfigAcceptor::new(Acceptor::default(), client);
    in_time(hello).await.map_err(InterceptError::ClientTls)
}

/// In the client's order, and never empty: one that names neither speaks HTTP/1.1.
fn offered(hello: &StartHandshake<impl Connection>) -> Vec<Protocol> {
    let mut known = Vec::new();
    for protocol in hello.client_hello().alpn().into_iter().flatten().filter_map(Protocol::named) {
        if !known.contains(&protocol) {
            known.push(protocol);
        }
    }
    if known.is_empty() { vec![Protocol::Http1] } else { known }
}

async fn connect<S: Connection>(
    site: &Site,
    offered: &[Protocol],
    origin: S,
) -> Result<(Protocol, OriginSession<S>), InterceptError> {
    let names = offered.iter().map(|protocol| protocol.name().to_vec()).collect();
    let connecting = site.connector.with_alpn(names).connect(site.name.clone(), origin);
    let mut origin = in_time(connecting).await.map_err(InterceptError::OriginTls)?;
    let (_, tls) = origin.get_mut();
    tls.set_buffer_limit(BUFFER_BYTES);
    let chosen = tls.alpn_protocol().and_then(Protocol::named).unwrap_or(Protocol::Http1);
    offered.contains(&chosen).then_some((chosen, TlsSession(origin))).ok_or(InterceptError::NoHttp2)
}

async fn accept<S: Connection>(
    site: &Site,
    protocol: Protocol,
    hello: StartHandshake<S>,
) -> Result<ClientSession<S>, InterceptError> {
    let mut config = site.server.clone();
    config.alpn_protocols = vec![protocol.name().to_vec()];
    let accepting = hello.into_stream_with(config.into(), |tls| tls.set_buffer_limit(BUFFER_BYTES));
    in_time(accepting).await.map(TlsSession).map_err(InterceptError::ClientTls)
}

async fn in_time<T>(step: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    timeout(TIMEOUT, step).await?
}

impl Protocol {
    fn name(self) -> &'static [u8] {
        match self {
            Self::Http1 => b"http/1.1",
            Self::Http2 => b"h2",
        }
    }

    fn named(name: &[u8]) -> Option<Self> {
        [Self::Http1, Self::Http2].into_iter().find(|protocol| protocol.name() == name)
    }
}
