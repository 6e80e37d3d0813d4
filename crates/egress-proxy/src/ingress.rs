//! Carries a published port inwards. It knows no protocol, so WebSockets and event streams pass.

use std::io::{self, ErrorKind::ConnectionRefused};
use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::Arc;

use tokio::net::{TcpListener, TcpStream};
use wire::egress::Ingress;

use crate::relay::{Traffic, relay};
use crate::server::Clients;
use crate::{Limits, Server, dial};

pub fn serve(
    server: &mut Server,
    listener: TcpListener,
    route: Ingress,
    gateway: Ipv4Addr,
    limits: Limits,
) {
    server.serve(listener, Clients::Host(gateway.into()), Arc::new((route, limits)), carry);
}

async fn carry(shared: Arc<(Ingress, Limits)>, client: TcpStream) {
    let (route, limits) = &*shared;
    if let Ok(app) = Box::pin(dial::within(limits.connect, reach_app(route))).await {
        relay(&client, &app, Vec::new(), &Traffic::default(), limits).await;
    }
}

async fn reach_app(route: &Ingress) -> io::Result<TcpStream> {
    match dial::connect(route.to).await {
        Err(error) if error.kind() == ConnectionRefused => {
            dial::connect(SocketAddrV4::new(*route.to.ip(), route.relay_port)).await
        }
        outcome => outcome,
    }
}
