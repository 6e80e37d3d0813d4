//! Ports on our loopback that lead to ports inside a sandbox, over its session.

use std::cell::RefCell;
use std::collections::HashMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use egress_policy::{Filter, Gate, GateRefusal};
use report::events;
use session::{Session, Tunnel};
use session_protocol::{CHUNK, Failure, Sender, Stream};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{JoinSet, spawn_local};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

pub(crate) struct Ports {
    session: Session,
    open: RefCell<HashMap<u16, SocketAddr>>,
    closing: CancellationToken,
}

impl Ports {
    pub(crate) fn new(session: Session) -> Self {
        Self { session, open: RefCell::default(), closing: CancellationToken::new() }
    }

    pub(crate) fn url(&self, port: u16) -> Result<String> {
        ensure!(port > 0, "a port is a number from 1 to 65535");
        ensure!(!self.session.is_closed(), session_protocol::Error::Closed);
        let known = self.open.borrow().get(&port).copied();
        let address = known.map_or_else(|| self.listen(port), Ok)?;
        Ok(format!("http://{address}"))
    }

    pub(crate) fn close(&self) {
        self.closing.cancel();
    }

    fn listen(&self, port: u16) -> Result<SocketAddr> {
        let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0));
        let listener = listener.context("cannot listen on 127.0.0.1")?;
        listener.set_nonblocking(true)?;
        let (address, listener) = (listener.local_addr()?, TcpListener::from_std(listener)?);
        self.open.borrow_mut().insert(port, address);
        let session = self.session.clone();
        let accepting = async move { accept(&listener, &session, port, None).await };
        spawn_local(self.closing.clone().run_until_cancelled_owned(accepting));
        Ok(address)
    }
}

/// Leads each connection to `port`, for ever. Dropping it ends the connections. A published port has
/// `hosts`, which it serves beside loopback's.
pub(crate) async fn accept(
    listener: &TcpListener,
    session: &Session,
    port: u16,
    hosts: Option<&[String]>,
) {
    let mut connections = JoinSet::new();
    loop {
        while connections.try_join_next().is_some() {}
        match listener.accept().await {
            Ok((client, _)) => drop(connections.spawn_local(serve(
                session.clone(),
                port,
                hosts.map(<[_]>::to_vec),
                client,
            ))),
            // Out of descriptors or memory, which may pass.
            Err(_) => sleep(Duration::from_millis(100)).await,
        }
    }
}

async fn serve(session: Session, port: u16, hosts: Option<Vec<String>>, mut client: TcpStream) {
    let Err(error) = relay(&session, port, hosts.as_deref().unwrap_or_default(), &mut client).await
    else {
        return;
    };
    if let Some(refusal) = error.downcast_ref::<GateRefusal>() {
        let setting = if hosts.is_some() { ", or list the name under `port_hosts`" } else { "" };
        let text = format!("{refusal}; use 127.0.0.1 or localhost{setting}\n");
        let head = "HTTP/1.1 403 Forbidden\r\nContent-Type: text/plain\r\nConnection: close";
        let answer = format!("{head}\r\nContent-Length: {}\r\n\r\n{text}", text.len());
        let _client_has_left = client.write_all(answer.as_bytes()).await;
        return;
    }
    if error.is::<Failure>() {
        events::note(format!("a connection into a sandbox ended: {error}"));
    }
    // So that half of an answer is not taken for all of it.
    let _ = client.set_zero_linger();
}

async fn relay(
    session: &Session,
    port: u16,
    hosts: &[String],
    client: &mut TcpStream,
) -> Result<()> {
    client.set_nodelay(true)?;
    let Tunnel { input, output } = session.connect(port)?;
    let (reader, mut writer) = client.split();
    tokio::select! {
        ended = output.copy_to(&mut writer) => ended,
        Err(error) = pass_inwards(reader, hosts, &input) => Err(error),
    }
}

/// A web page can point a name of its own at 127.0.0.1, so requests pass the gate of a published port.
async fn pass_inwards(
    mut client: impl AsyncRead + Unpin,
    hosts: &[String],
    input: &Sender,
) -> Result<()> {
    let (mut gate, mut chunk) = (Gate::new(hosts), Vec::with_capacity(CHUNK));
    while !gate.has_refused() && client.read_buf(&mut chunk).await? > 0 {
        let passed = gate.pass(&chunk);
        if let Some(refusal) = gate.refusal.clone().filter(|_| !gate.has_admitted) {
            return Err(refusal.into());
        }
        if input.send(Stream::Stdin, &passed?).await.is_err() {
            // The reply says why.
            return Ok(());
        }
        chunk.clear();
    }
    if !gate.has_refused() {
        let _ = input.send(Stream::Stdin, &gate.finish()).await;
    }
    input.end_input();
    Ok(())
}
