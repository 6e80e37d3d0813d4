//! One granted TCP port of the engine's host or of the LAN. The app chooses nothing about it.

mod renewal;

use std::io;
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::sync::Arc;

use tokio::net::{TcpListener, TcpStream};
use wire::audit::{Reason, Subject};
use wire::egress::ForwardRule;

pub use self::renewal::Tokens;
use crate::relay::{Socket, relay_through};
use crate::server::Clients;
use crate::tunnel::Tunnel;
use crate::{Proxy, Server, dial, sidecar};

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
    server.serve(listener, Clients::Forwarded, Arc::new(route), ForwardTarget::serve);
}

impl ForwardTarget {
    async fn serve(self: Arc<Self>, client: TcpStream) {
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

    async fn carry<Far: Socket>(&self, client: TcpStream, far: io::Result<Far>) {
        let Proxy { audit, limits, .. } = &*self.proxy;
        let subject = |reason| Subject::new(&*self.forward.name, self.forward.port, reason);
        let Ok(far) = far else { return audit.decision(subject(Reason::Unreachable), None) };
        let Ok(tunnel) = Tunnel::open(audit, subject(Reason::Forward), None).await else { return };
        let mut renewal = self.tokens.renewal(&self.forward.name);
        let relay = relay_through(&mut renewal, &client, &far, &tunnel.traffic, limits);
        let end = tunnel.carry(pin!(relay)).await;
        tunnel.close(end);
    }
}
