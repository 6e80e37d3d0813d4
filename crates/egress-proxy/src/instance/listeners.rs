//! The sockets of a provisioned instance: all are bound before any is served.

use std::collections::BTreeSet;
use std::net::{self, Ipv4Addr};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use egress_policy::HTTPS_PORT;
use tokio::net::{TcpListener, UdpSocket};
use wire::egress::{ForwardRule, Ingress, Provision};
use wire::layout::PROXY_PORT;

use crate::forward::Tokens;
use crate::resolve::DNS_PORT;
use crate::{Proxy, Server, forward, ingress, listen};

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
    pub fn bind(provision: &Provision) -> Result<Self> {
        let &Provision { transparent, uplink, gateway, .. } = provision;
        let mut all = Vec::new();
        for &address in &provision.internal {
            all.push(Listener::Connect(tcp(address, PROXY_PORT)?));
            all.push(Listener::Dns { socket: udp(address, DNS_PORT)?, transparent });
            if transparent {
                all.push(Listener::Transparent(tcp(address, HTTPS_PORT)?));
            }
            for forward in &provision.forwards {
                let listener = tcp(address, forward.port).with_context(|| {
                    format!("the forward {} needs a port of its own", forward.name)
                })?;
                all.push(Listener::Forward(listener, forward.clone()));
            }
        }
        for route in provision.ingress.iter().cloned() {
            all.push(Listener::Ingress {
                listener: tcp(uplink, route.relay_port)?,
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

fn tcp(address: Ipv4Addr, port: u16) -> Result<TcpListener> {
    listen((address, port).into()).with_context(|| format!("cannot listen on {address}:{port}"))
}

fn udp(address: Ipv4Addr, port: u16) -> Result<UdpSocket> {
    let socket = net::UdpSocket::bind((address, port))
        .with_context(|| format!("cannot listen on {address}:{port}/udp"))?;
    socket.set_nonblocking(true)?;
    Ok(UdpSocket::from_std(socket)?)
}
