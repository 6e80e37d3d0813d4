//! Accepts connections within their bounds, and drains them at the end.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::net::{TcpListener, TcpSocket, TcpStream, UdpSocket};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use wire::audit::{Reason, Subject};

use crate::audit::Audit;
use crate::refusal::{ClientProtocol, Refusal};
use crate::{Proxy, ProxyLimits, Socket, dns_sink};

const BACKLOG: u32 = 4096;
/// Clients past the bound that are told so. Any more are just closed.
const POLITE_REFUSALS: usize = 64;
const ACCEPT_RETRY: Duration = Duration::from_millis(50);

/// Dropping it stops the listening.
pub struct Server {
    listeners: JoinSet<()>,
    outbound: Arc<Semaphore>,
    /// Apart, so that an app that floods the proxy still has its page served.
    inbound: Arc<Semaphore>,
    refusals: Arc<Semaphore>,
    offline: Arc<[IpAddr]>,
    audit: Arc<Audit>,
    limits: ProxyLimits,
}

/// Who comes in at a listener.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Clients {
    Proxied(ClientProtocol),
    Forwarded,
    /// The engine's host, at this address, and nobody else.
    Host(IpAddr),
}

/// Accepted sockets inherit `TCP_NODELAY` from it.
pub fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    listen_with(socket, address)
}

pub(crate) fn listen_with(socket: TcpSocket, address: SocketAddr) -> io::Result<TcpListener> {
    socket.set_reuseaddr(true)?;
    socket.set_nodelay(true)?;
    socket.bind(address)?;
    socket.listen(BACKLOG)
}

impl Server {
    pub fn new(audit: Arc<Audit>, limits: ProxyLimits) -> Self {
        let slots = |count| Arc::new(Semaphore::new(count));
        Self {
            listeners: JoinSet::new(),
            outbound: slots(limits.tunnels as usize),
            inbound: slots(limits.tunnels as usize),
            refusals: slots(POLITE_REFUSALS),
            offline: Arc::new([]),
            audit,
            limits,
        }
    }

    /// Clients at these addresses are turned away by every listener that is added afterwards.
    pub(crate) fn shutting_out(self, offline: &[Ipv4Addr]) -> Self {
        Self { offline: offline.iter().map(|&address| address.into()).collect(), ..self }
    }

    pub fn serve_connect(&mut self, listener: TcpListener, proxy: &Arc<Proxy>) {
        self.serve_proxy(listener, proxy, ClientProtocol::Http);
    }

    pub fn serve_transparent(&mut self, listener: TcpListener, proxy: &Arc<Proxy>) {
        self.serve_proxy(listener, proxy, ClientProtocol::Tls);
    }

    /// If `transparent`, listed names, and those that would be asked about, resolve to
    /// the socket's own address.
    pub fn serve_dns(&mut self, socket: UdpSocket, proxy: &Arc<Proxy>, transparent: bool) {
        self.listeners.spawn(dns_sink::serve(socket, Arc::clone(proxy), transparent));
    }

    /// Stops listening, and gives open connections a little time to end.
    pub async fn drain(&mut self) {
        self.listeners.shutdown().await;
        let all_ended = async {
            for slots in [&self.outbound, &self.inbound] {
                slots.acquire_many(self.limits.tunnels).await.ok();
            }
        };
        timeout(self.limits.drain, all_ended).await.ok();
    }

    /// For a service that needs a stream of tokio's.
    pub(crate) fn serve<Service: Send + Sync + 'static, Serving>(
        &mut self,
        listener: TcpListener,
        clients: Clients,
        service: Arc<Service>,
        serve: impl Fn(Arc<Service>, TcpStream) -> Serving + Copy + Send + Sync + 'static,
    ) where
        Serving: Future<Output = ()> + Send + 'static,
    {
        self.serve_sockets(listener, clients, service, move |service, client| async move {
            let stream = accepted(|| async { client.to_tcp_stream() }).await;
            drop(client);
            serve(service, stream).await;
        });
    }

    pub(crate) fn serve_sockets<Service: Send + Sync + 'static, Serving>(
        &mut self,
        listener: TcpListener,
        clients: Clients,
        service: Arc<Service>,
        serve: impl Fn(Arc<Service>, Socket) -> Serving + Send + 'static,
    ) where
        Serving: Future<Output = ()> + Send + 'static,
    {
        let inbound = matches!(clients, Clients::Host(_));
        let slots = Arc::clone(if inbound { &self.inbound } else { &self.outbound });
        let (refusals, audit) = (Arc::clone(&self.refusals), Arc::clone(&self.audit));
        let offline = Arc::clone(&self.offline);
        self.listeners.spawn(async move {
            let listener = take_over(listener).await;
            loop {
                let (client, peer) = accepted(|| listener.accept()).await;
                if matches!(clients, Clients::Host(host) if host != peer.ip()) {
                    audit.decision(
                        Subject::new(peer.ip().to_string(), 0, Reason::NotFromHost),
                        None,
                    );
                } else if offline.contains(&peer.ip()) {
                    audit.decision(Subject::new(peer.ip().to_string(), 0, Reason::Offline), None);
                    turn_away(client, Refusal::Offline, clients, &refusals);
                } else if let Ok(slot) = Arc::clone(&slots).try_acquire_owned() {
                    let serving = serve(Arc::clone(&service), client);
                    tokio::spawn(serving.map(|()| drop(slot)));
                } else {
                    audit.decision(Subject::new("", 0, Reason::TooMany), None);
                    turn_away(client, Refusal::TooMany, clients, &refusals);
                }
            }
        });
    }

    fn serve_proxy(&mut self, listener: TcpListener, proxy: &Arc<Proxy>, speaks: ClientProtocol) {
        let serve = move |proxy: Arc<Proxy>, client| proxy.serve(client, speaks);
        self.serve_sockets(listener, Clients::Proxied(speaks), Arc::clone(proxy), serve);
    }
}

/// Without descriptors `accept` fails at once, over and over. The client waits in the backlog
/// until one is free.
pub(crate) async fn accepted<Client, Accepting: Future<Output = io::Result<Client>>>(
    accept: impl Fn() -> Accepting,
) -> Client {
    loop {
        match accept().await {
            Ok(client) => return client,
            Err(_) => sleep(ACCEPT_RETRY).await,
        }
    }
}

/// That needs descriptors too, and waits for them in the same way.
async fn take_over(listener: TcpListener) -> Socket {
    accepted(|| async { Socket::new(listener.as_fd().try_clone_to_owned()?) }).await
}

fn turn_away(client: Socket, refusal: Refusal, clients: Clients, refusals: &Arc<Semaphore>) {
    if let Clients::Proxied(speaks) = clients
        && let Ok(slot) = Arc::clone(refusals).try_acquire_owned()
    {
        tokio::spawn(async move {
            refusal.send(&client, speaks).await;
            drop(slot);
        });
    }
}
