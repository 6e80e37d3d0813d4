//! One granted TCP port of the engine's host or of the LAN. The app chooses nothing about it.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use tokio::net::{TcpListener, TcpStream};
use wire::audit::{Reason, Subject};
use wire::egress::Forward;

use crate::relay::{Socket, relay};
use crate::server::Clients;
use crate::tunnel::Tunnel;
use crate::{Proxy, Server, dial, sidecar};

struct Route {
    forward: Forward,
    sidecar: PathBuf,
    proxy: Arc<Proxy>,
}

pub fn serve(
    server: &mut Server,
    listener: TcpListener,
    forward: Forward,
    sidecar_folder: &Path,
    proxy: &Arc<Proxy>,
) {
    let sidecar = sidecar::socket(sidecar_folder, forward.port);
    let route = Route { forward, sidecar, proxy: Arc::clone(proxy) };
    server.serve(listener, Clients::Forwarded, Arc::new(route), Route::serve);
}

impl Route {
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
        let tunnel = Tunnel::open(audit, subject(Reason::Forward), None);
        let end = relay(&client, &far, Vec::new(), &tunnel.traffic, limits).await;
        tunnel.close(end);
    }
}
