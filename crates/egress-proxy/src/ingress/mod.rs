//! Carries a published port inwards. Any protocol passes, but an HTTP request only if it names a
//! host that the port serves: a web page can point a name of its own at 127.0.0.1.

use std::io::{self, ErrorKind::ConnectionRefused};
use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::Arc;

use egress_policy::{Gate, GateRefusal};
use tokio::net::TcpListener;
use wire::audit::{Subject, TunnelEnd};
use wire::egress::Ingress;

use crate::refusal::{ClientProtocol, Refusal};
use crate::relay::{Traffic, relay_through, until_silent};
use crate::server::Clients;
use crate::{Proxy, Server, Socket, dial};

pub fn serve(
    server: &mut Server,
    listener: TcpListener,
    route: Ingress,
    gateway: Ipv4Addr,
    proxy: &Arc<Proxy>,
) {
    let shared = Arc::new((route, Arc::clone(proxy)));
    server.serve_sockets(listener, Clients::Host(gateway.into()), shared, carry);
}

async fn carry(shared: Arc<(Ingress, Arc<Proxy>)>, client: Socket) {
    let (route, Proxy { audit, limits, .. }) = (&shared.0, &*shared.1);
    // Before the client has said anything, since some servers speak first.
    let Ok(app) = Box::pin(dial::within(limits.connect, reach_app(route))).await else { return };
    let mut gate = Gate::new(&route.hosts);
    let traffic = Traffic::default();
    let end =
        until_silent(relay_through(&mut gate, &client, &app, &traffic), &traffic, limits).await;
    drop(app);

    let Some(refusal) = gate.refusal else { return };
    let host = if let GateRefusal::Host(host) = &refusal { host.clone() } else { String::new() };
    let refusal = Refusal::Port(refusal);
    audit.decision(Subject::new(host, route.to.port(), refusal.reason()), None);
    // Not in the middle of the answer to an earlier request.
    if end == TunnelEnd::Closed || !gate.has_admitted {
        Box::pin(refusal.send(&client, ClientProtocol::Http)).await;
    }
}

async fn reach_app(route: &Ingress) -> io::Result<Socket> {
    match Socket::connect(route.to).await {
        Err(error) if error.kind() == ConnectionRefused => {
            Socket::connect(SocketAddrV4::new(*route.to.ip(), route.relay_port)).await
        }
        outcome => outcome,
    }
}
