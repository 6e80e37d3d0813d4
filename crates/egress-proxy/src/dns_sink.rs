//! Answers an app's direct DNS queries at once, and passes none on.

use std::net::IpAddr;
use std::sync::Arc;

use tokio::net::UdpSocket;
use wire::audit::{Reason, Subject};

use crate::Proxy;
use crate::dns_query::Query;

pub async fn serve(socket: UdpSocket, proxy: Arc<Proxy>, transparent: bool) {
    let own_address = match socket.local_addr().map(|address| address.ip()) {
        Ok(IpAddr::V4(address)) if transparent => Some(address),
        _ => None,
    };
    let mut packet = [0; 512];
    loop {
        let Ok((length, client)) = socket.recv_from(&mut packet).await else { continue };
        let Some(query) = Query::parse(&packet[..length]) else { continue };
        let host = query.name.parse().ok().filter(|_| own_address.is_some());
        let (address, reason) = match host {
            Some(host) if proxy.hosts.contains(&host) => (own_address, None),
            // The question waits for the connection, whose server name says what is wanted.
            Some(host) if proxy.questions.would_ask(&host) => (own_address, Some(Reason::Resolved)),
            _ => (None, Some(Reason::DirectDns)),
        };
        // A client that has gone needs no answer.
        socket.send_to(&query.answer(address), client).await.ok();
        if let Some(reason) = reason {
            proxy.audit.decision(Subject::new(query.name, 0, reason), None);
        }
    }
}
