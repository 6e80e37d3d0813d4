//! Puts real keys in place of placeholders, outside the sandbox, and masks them on the way back.
//!
//! The proxy hands over a tunnel to a host that has keys, once its own checks have passed. Each
//! side then gets a TLS session of its own, and HTTP/1.1 is relayed between the two: one client
//! connection to one origin connection, with bodies passed on as they arrive.

mod answer;
mod authority;
mod failure;
mod fill;
mod http;
mod keyring;
mod lane;
mod mask;
mod relay;
mod screen;
mod session;
mod websocket;

use std::sync::Arc;
use std::time::Duration;

use egress_policy::Hostname;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{Semaphore, watch};
use tokio::time::timeout;

pub use crate::failure::{InterceptError, SetupError};
pub use crate::http::Malformed;
pub use crate::keyring::Keyring;
use crate::mask::KnownKeys;
use crate::session::TlsSession;

/// Each one holds buffers that a plain tunnel does not need.
pub const MAX_CONNECTIONS: usize = 256;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(15);
/// How much ciphertext may wait for a slow reader, in each direction.
const TLS_BUFFER_BYTES: usize = 32 << 10;

/// A connection to the app or to an origin.
pub trait Connection: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Connection for T {}

/// Intercepts nothing until a [`Keyring`] is installed.
pub struct Interceptor {
    keyring: watch::Sender<Keyring>,
    hidden: KnownKeys,
    slots: Semaphore,
}

impl Interceptor {
    /// Open connections use the new keys from their next request on. The old ones stay masked.
    pub fn install(&self, keyring: Keyring) {
        for key in keyring.keys() {
            self.hidden.add(key.value.expose(), &key.placeholder);
        }
        self.keyring.send_replace(keyring);
    }

    pub fn intercepts(&self, host: &Hostname) -> bool {
        self.keyring.borrow().site(host).is_some()
    }

    /// Runs one tunnel to its end. `client` must yield its ClientHello from the first byte.
    ///
    /// Nothing is spawned, so dropping the future closes both connections. Only the handshakes are
    /// timed here: how long a tunnel may be silent is for the caller to say.
    pub async fn serve(
        &self,
        host: &Hostname,
        client: impl Connection,
        origin: impl Connection,
    ) -> Result<(), InterceptError> {
        let _slot = self.slots.try_acquire().map_err(|_| InterceptError::Busy)?;
        let site = self.site(host)?;
        let limit = Some(TLS_BUFFER_BYTES);
        let client = site.acceptor.accept_with(client, |tls| tls.set_buffer_limit(limit));
        let origin = site.connector.connect(site.name.clone(), origin);
        // A bad origin is explained to the client, so that handshake goes on regardless.
        let (client, origin) =
            tokio::join!(timeout(HANDSHAKE_TIMEOUT, client), timeout(HANDSHAKE_TIMEOUT, origin));
        drop(site);

        let client =
            client.unwrap_or_else(|late| Err(late.into())).map_err(InterceptError::ClientTls)?;
        let origin =
            origin.unwrap_or_else(|late| Err(late.into())).map_err(InterceptError::OriginTls);
        let origin = origin.map(|mut origin| {
            origin.get_mut().1.set_buffer_limit(limit);
            TlsSession(origin)
        });
        relay::run(self, host, TlsSession(client), origin).await
    }

    fn site(&self, host: &Hostname) -> Result<Arc<keyring::Site>, InterceptError> {
        self.keyring.borrow().site(host).cloned().ok_or(InterceptError::NoKeys)
    }
}

impl Default for Interceptor {
    fn default() -> Self {
        Self {
            keyring: watch::Sender::default(),
            hidden: KnownKeys::default(),
            slots: Semaphore::new(MAX_CONNECTIONS),
        }
    }
}
