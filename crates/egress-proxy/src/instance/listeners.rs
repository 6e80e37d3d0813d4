//! The sockets of a provisioned instance: all are bound before any is served.

use std::collections::BTreeSet;
use std::net::{self, Ipv4Addr, SocketAddrV4};
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use egress_policy::HTTPS_PORT;
use tokio::net::{TcpListener, TcpSocket, UdpSocket};
use wire::egress::{ForwardRule, Ingress, Provision};
use wire::layout::PROXY_PORT;
use wire::lending::AppSockets;

use crate::forward::Tokens;
use crate::resolve::DNS_PORT;
use crate::server::listen_with;
use crate::{Proxy, Server, forward, ingress};

pub struct Listeners {
    all: Vec<Listener>,
    offline: Vec<Ipv4Addr>,
}

enum Listener {
    Connect(TcpListener),
    Transparent(TcpListener),
    Dns { socket: UdpSocket, transparent: bool },
    Forward(TcpListener, ForwardRule),
    Ingress { listener: TcpListener, route: Ingress, gateway: Ipv4Addr },
}

impl Listeners {
    /// With `lent` sockets, nothing listens in this container's own network.
    pub fn bind(provision: &Provision, mut lent: Option<AppSockets>) -> Result<Self> {
        let Provision { internal, offline, forwards, ingress, .. } = provision;
        let is_plain =
            internal.len() == 1 && offline.is_empty() && forwards.is_empty() && ingress.is_empty();
        ensure!(lent.is_none() || is_plain, "that takes more than the app's loopback");
        let &Provision { transparent, uplink, gateway, .. } = provision;
        let mut all = Vec::new();
        for &address in &provision.internal {
            let sockets = lent.take().map_or_else(AppSockets::new, Ok)?;
            all.push(Listener::Connect(tcp(Some(sockets.proxy), address, PROXY_PORT)?));
            all.push(Listener::Dns { socket: udp(sockets.dns, address, DNS_PORT)?, transparent });
            if transparent {
                all.push(Listener::Transparent(tcp(
                    Some(sockets.transparent),
                    address,
                    HTTPS_PORT,
                )?));
            }
            for forward in &provision.forwards {
                let listener = tcp(None, address, forward.port).with_context(|| {
                    format!("the forward {} needs a port of its own", forward.name)
                })?;
                all.push(Listener::Forward(listener, forward.clone()));
            }
        }
        for route in provision.ingress.iter().cloned() {
            all.push(Listener::Ingress {
                listener: tcp(None, uplink, route.relay_port)?,
                route,
                gateway,
            });
        }
        Ok(Self { all, offline: provision.offline.clone() })
    }

    /// The TCP ports that face the apps.
    pub fn served_ports(&self) -> BTreeSet<u16> {
        let port = |listener: &Listener| match listener {
            Listener::Connect(it) | Listener::Transparent(it) | Listener::Forward(it, _) => {
                it.local_addr().ok().map(|address| address.port())
            }
            Listener::Dns { .. } | Listener::Ingress { .. } => None,
        };
        self.all.iter().filter_map(port).collect()
    }

    pub fn serve(self, proxy: &Arc<Proxy>, sidecar_folder: &Path, tokens: &Tokens) -> Server {
        let mut server =
            Server::new(Arc::clone(&proxy.audit), proxy.limits).shutting_out(&self.offline);
        for listener in self.all {
            match listener {
                Listener::Connect(listener) => server.serve_connect(listener, proxy),
                Listener::Transparent(listener) => server.serve_transparent(listener, proxy),
                Listener::Dns { socket, transparent } => {
                    server.serve_dns(socket, proxy, transparent)
                }
                Listener::Forward(listener, granted) => {
                    forward::serve(&mut server, listener, granted, sidecar_folder, proxy, tokens);
                }
                Listener::Ingress { listener, route, gateway } => {
                    ingress::serve(&mut server, listener, route, gateway, proxy);
                }
            }
        }
        server
    }
}

/// On `socket`, or else on a new one.
fn tcp(socket: Option<OwnedFd>, address: Ipv4Addr, port: u16) -> Result<TcpListener> {
    let socket =
        socket.map_or_else(TcpSocket::new_v4, |it| Ok(TcpSocket::from_std_stream(it.into())));
    socket
        .and_then(|socket| listen_with(socket, (address, port).into()))
        .with_context(|| format!("cannot listen on {address}:{port}"))
}

fn udp(socket: OwnedFd, address: Ipv4Addr, port: u16) -> Result<UdpSocket> {
    rustix::net::bind(&socket, &SocketAddrV4::new(address, port))
        .with_context(|| format!("cannot listen on {address}:{port}/udp"))?;
    Ok(UdpSocket::from_std(net::UdpSocket::from(socket))?)
}
