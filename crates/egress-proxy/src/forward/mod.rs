//! One granted TCP port of the engine's host or of the LAN. The app chooses nothing about it.

mod renewal;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio::net::TcpListener;
use wire::audit::{Reason, Subject};
use wire::egress::ForwardRule;

pub use self::renewal::Tokens;
use crate::relay::relay_through;
use crate::server::Clients;
use crate::tunnel::Tunnel;
use crate::{Proxy, Server, Socket, dial, sidecar};

struct ForwardTarget {
    forward: ForwardRule,
    sidecar: PathBuf,
    proxy: Arc<Proxy>,
    tokens: Tokens,
}

pub fn serve(
    server: &mut Server,
    listener: TcpListener,
    forward: ForwardRule,
    sidecar_folder: &Path,
    proxy: &Arc<Proxy>,
    tokens: &Tokens,
) {
    let sidecar = sidecar::socket(sidecar_folder, forward.port);
    let route =
        ForwardTarget { forward, sidecar, proxy: Arc::clone(proxy), tokens: tokens.clone() };
    server.serve_sockets(listener, Clients::Forwarded, Arc::new(route), ForwardTarget::serve);
}

impl ForwardTarget {
    async fn serve(self: Arc<Self>, client: Socket) {
        let time_limit = self.proxy.limits.connect;
        match &self.forward.host {
            Some(host) => {
                let far = dial::configured(&self.proxy.resolver, host, self.forward.port);
                self.carry(client, Box::pin(dial::within(time_limit, far)).await).await;
            }
            None => {
                let far = sidecar::reach_host(&self.sidecar);
                self.carry(client, Box::pin(dial::within(time_limit, far)).await).await;
            }
        }
    }

    async fn carry(&self, client: Socket, far: io::Result<Socket>) {
        let Proxy { audit, limits, .. } = &*self.proxy;
        let ForwardRule { name, port, .. } = &self.forward;
        let Ok(far) = far else {
            return audit.decision(Subject::new(name, *port, Reason::Unreachable), None);
        };
        let Ok(tunnel) = Tunnel::open(audit, name, *port, Reason::Forward, None).await else {
            return;
        };
        let mut renewal = self.tokens.renewal(name);
        let relay = relay_through(&mut renewal, &client, &far, &tunnel.traffic);
        let end = tunnel.carry(relay, limits).await;
        tunnel.close(end);
    }
}
