//! Every connection that `egress` makes.

use std::future::poll_fn;
use std::io;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::pin::{Pin, pin};
use std::task::Poll;
use std::time::Duration;

use egress_policy::{Permit, PublicAddress};
use tokio::time::{Instant, sleep, timeout};

use crate::resolve::{LookupError, Resolver};
use crate::socket::Socket;

/// How long an address has to itself before the next is tried beside it (RFC 8305).
const HEAD_START: Duration = Duration::from_millis(250);
/// Bounds the descriptors of one tunnel's set-up.
const MAX_ADDRESSES: usize = 6;

pub type Dialling<'a> = Pin<Box<dyn Future<Output = io::Result<Socket>> + Send + 'a>>;

/// A way to an address that the policy has passed.
pub trait Dial: Send + Sync {
    fn dial(&self, address: PublicAddress) -> Dialling<'_>;
}

pub struct Direct;

impl Dial for Direct {
    fn dial(&self, address: PublicAddress) -> Dialling<'_> {
        Box::pin(Socket::connect(address.socket()))
    }
}

/// Refuses one address that looks public and is not: that of the API server in its own cluster.
pub(crate) struct Avoiding(pub(crate) Ipv4Addr, pub(crate) Box<dyn Dial>);

impl Dial for Avoiding {
    fn dial(&self, address: PublicAddress) -> Dialling<'_> {
        if address.ip() == self.0 {
            return Box::pin(async { Err(io::Error::other("that is the cluster's API server")) });
        }
        self.1.dial(address)
    }
}

/// The only way from a name that an app chose to a socket.
pub(crate) async fn permitted(
    dialler: &dyn Dial,
    permit: &Permit,
    time_limit: Duration,
) -> io::Result<(Socket, Ipv4Addr)> {
    let attempt = |address| dialler.dial(address);
    let (stream, address) = within(time_limit, race(permit.addresses(), attempt)).await?;
    Ok((stream, address.ip()))
}

/// Reaches a name or address that the operator wrote, which may well be private.
pub(crate) async fn configured(resolver: &Resolver, host: &str, port: u16) -> io::Result<Socket> {
    if let Ok(ip) = host.parse() {
        return Socket::connect(SocketAddrV4::new(ip, port)).await;
    }
    let name = host.parse().map_err(io::Error::other)?;
    let addresses = resolver.lookup(&name).await.map_err(|error| match error {
        LookupError::NoAddress => io::Error::other(format!("{host} has no IPv4 address")),
        LookupError::Failed(cause) => io::Error::other(format!("cannot look up {host}: {cause}")),
    })?;
    let attempt = |ip| Box::pin(Socket::connect(SocketAddrV4::new(ip, port))) as Dialling<'_>;
    Ok(race(&addresses, attempt).await?.0)
}

pub(crate) async fn within<T>(
    time_limit: Duration,
    work: impl Future<Output = io::Result<T>>,
) -> io::Result<T> {
    timeout(time_limit, work).await.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()))
}

/// The first to connect wins. A failure or a silence starts the next.
async fn race<'a, Address: Copy>(
    addresses: &[Address],
    attempt: impl Fn(Address) -> Dialling<'a>,
) -> io::Result<(Socket, Address)> {
    let mut waiting = addresses.iter().copied().take(MAX_ADDRESSES);
    let mut running: Vec<(Address, Dialling<'a>)> = Vec::new();
    let mut head_start = pin!(sleep(HEAD_START));
    let mut last_error = io::ErrorKind::AddrNotAvailable.into();
    loop {
        running.extend(waiting.next().map(|address| (address, attempt(address))));
        if running.is_empty() {
            return Err(last_error);
        }
        let next_to_end = poll_fn(|context| {
            for (index, (_, dialling)) in running.iter_mut().enumerate() {
                if let Poll::Ready(outcome) = dialling.as_mut().poll(context) {
                    return Poll::Ready(Some((index, outcome)));
                }
            }
            if waiting.len() == 0 {
                return Poll::Pending;
            }
            head_start.as_mut().poll(context).map(|()| None)
        });
        if let Some((index, outcome)) = next_to_end.await {
            let (address, _) = running.remove(index);
            match outcome {
                Ok(stream) => return Ok((stream, address)),
                Err(error) => last_error = error,
            }
        }
        head_start.as_mut().reset(Instant::now() + HEAD_START);
    }
}
