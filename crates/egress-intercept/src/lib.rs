//! Holds requests to their host's rules, puts real keys in place of placeholders, outside the
//! sandbox, and masks them on the way back.
//!
//! The proxy hands over a tunnel to a host that has keys or rules, once its own checks have passed.
//! Each side then gets a TLS session of its own, and HTTP/1.1 or HTTP/2 is relayed between the two:
//! one client connection to one origin connection, with bodies passed on as they arrive.

mod answer;
mod authority;
mod checkpoint;
mod failure;
mod fill;
mod handshake;
mod http;
mod http2;
mod keyring;
mod lane;
mod mask;
mod relay;
mod screen;
mod session;
mod websocket;

use std::collections::BTreeMap;
use std::sync::Arc;

use egress_policy::{Hostname, Rules};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::{Semaphore, watch};
use wire::audit::Subject;

use crate::checkpoint::Checkpoint;
pub use crate::failure::{InterceptError, SetupError};
use crate::handshake::Protocol;
pub use crate::http::Malformed;
pub use crate::keyring::Keyring;
use crate::mask::KnownKeys;

/// Each one holds buffers that a plain tunnel does not need.
pub const MAX_CONNECTIONS: usize = 256;
/// Requests under way on all connections of HTTP/2 together.
pub const MAX_STREAMS: usize = 512;

/// A connection to the app or to an origin.
pub trait Connection: AsyncRead + AsyncWrite + Unpin + Send {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send> Connection for T {}

/// Intercepts nothing until a [`Keyring`] is installed.
pub struct Interceptor {
    keyring: watch::Sender<Keyring>,
    hidden: KnownKeys,
    slots: Semaphore,
    http2: http2::Room,
}

impl Interceptor {
    /// Open connections use the new keys from their next request on. The old ones stay masked.
    ///
    /// Returns the hosts whose rules are new. The caller must end their tunnels, which may carry
    /// what no rule allows any more.
    pub fn install(&self, keyring: Keyring) -> Vec<Hostname> {
        for key in keyring.keys() {
            self.hidden.add(key.value.expose(), &key.placeholder);
        }
        let before = self.keyring.send_replace(keyring).rules();
        let changed = self.rules().into_iter().filter(|(host, now)| before.get(host) != Some(now));
        changed.map(|(host, _)| host).collect()
    }

    pub fn rules(&self) -> BTreeMap<Hostname, Rules> {
        self.keyring.borrow().rules()
    }

    pub fn intercepts(&self, host: &Hostname) -> bool {
        self.keyring.borrow().site(host).is_some()
    }

    /// Runs one tunnel to its end. `client` must yield its ClientHello from the first byte.
    ///
    /// Nothing is spawned, so dropping the future closes both connections. Only the handshakes are
    /// timed here: how long a tunnel may be silent is for the caller to say. `record` hears of
    /// each request that a rule allows, and of each failure, also of the one that is returned.
    pub async fn serve(
        &self,
        host: &Hostname,
        client: impl Connection,
        origin: impl Connection,
        record: &(dyn Fn(Subject) + Sync),
    ) -> Result<(), InterceptError> {
        let checkpoint = Checkpoint { interceptor: self, host, record };
        let begin = async {
            let slot = self.slots.try_acquire().map_err(|_| InterceptError::Busy)?;
            Ok((slot, handshake::both(self.site(host)?, client, origin).await?))
        };
        let (_slot, (protocol, client, origin)) =
            begin.await.inspect_err(|failure| checkpoint.record_failure(failure))?;
        match protocol {
            Protocol::Http1 => relay::run(&checkpoint, client, origin).await,
            Protocol::Http2 => Box::pin(http2::run(&checkpoint, client, origin)).await,
        }
    }

    /// Judges one request as [`serve`](Self::serve) would, with no origin. 204 says that it passed.
    pub async fn rehearse(
        &self,
        host: &Hostname,
        client: impl Connection,
    ) -> Result<(), InterceptError> {
        let client = handshake::with_client_alone(self.site(host)?, client).await?;
        relay::rehearse(&Checkpoint { interceptor: self, host, record: &drop }, client).await;
        Ok(())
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
            http2: http2::Room::default(),
        }
    }
}
