//! A proxy between a client and an origin that the test plays itself.

use std::future::pending;
use std::io::{self, Write};
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use egress_policy::PublicAddress;
use egress_proxy::audit::Audit;
use egress_proxy::{Dial, Dialling, Hosts, Proxy, ProxyLimits, Resolver, Server, listen};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};
use wire::audit::{AuditEvent, AuditRecord, Reason, TunnelEnd};

use crate::tls::hello;
use crate::zone::Zone;

pub const HOST: &str = "api.example.com";
pub const ALIVE: Ipv4Addr = Ipv4Addr::new(100, 128, 0, 10);
pub const SILENT: Ipv4Addr = Ipv4Addr::new(100, 128, 0, 11);
pub const REFUSING: Ipv4Addr = Ipv4Addr::new(100, 128, 0, 12);
pub const PRIVATE: Ipv4Addr = Ipv4Addr::LOCALHOST;
pub const SHORT: Duration = Duration::from_millis(200);
/// Only so that a broken proxy fails a test and does not hang it.
const PATIENCE: Duration = Duration::from_secs(30);

pub struct Rig {
    pub address: SocketAddr,
    pub proxy: Arc<Proxy>,
    pub server: Server,
    pub zone: Zone,
    pub log: Log,
    origin: TcpListener,
    dialled: Arc<Mutex<Vec<Ipv4Addr>>>,
}

#[derive(Clone, Default)]
pub struct Log {
    text: Arc<Mutex<Vec<u8>>>,
    /// While it acts as a full disk: how many writes have failed.
    failed: Arc<Mutex<Option<usize>>>,
}

struct ToOrigin {
    origin: SocketAddr,
    dialled: Arc<Mutex<Vec<Ipv4Addr>>>,
}

impl Rig {
    pub async fn new() -> Self {
        Self::with(HOST, ProxyLimits::default()).await
    }

    /// Each host resolves to [`ALIVE`].
    pub async fn with(hosts: &str, limits: ProxyLimits) -> Self {
        let (zone, log, dialled) = (Zone::default(), Log::default(), Arc::default());
        hosts.split(',').for_each(|host| zone.point(host, &[ALIVE]));
        let ((origin, to), (listener, address)) = (loopback(), loopback());
        let proxy = Arc::new(Proxy {
            hosts: Arc::new(Hosts::new(hosts.parse().unwrap())),
            resolver: Arc::new(Resolver::new(&[zone.serve().await], limits.dns).unwrap()),
            dialler: Box::new(ToOrigin { origin: to, dialled: Arc::clone(&dialled) }),
            interceptor: Arc::default(),
            questions: Arc::default(),
            audit: log.audit(),
            limits,
        });
        let mut server = Server::new(Arc::clone(&proxy.audit), limits);
        server.serve_connect(listener, &proxy);
        Self { address, proxy, server, zone, log, origin, dialled }
    }

    pub async fn send(&self, bytes: impl AsRef<[u8]>) -> TcpStream {
        send(self.address, bytes.as_ref()).await
    }

    /// The whole answer to a request that is not granted.
    pub async fn refusal(&self, request: impl AsRef<[u8]>) -> String {
        String::from_utf8(rest(&mut self.send(request).await).await).unwrap()
    }

    /// Both ends, after the 200 and before any TLS.
    pub async fn granted(&self, request: impl AsRef<[u8]>) -> (TcpStream, TcpStream) {
        let mut client = self.send(request).await;
        expect(&mut client, b"HTTP/1.1 200 OK\r\n\r\n").await;
        (client, self.accept().await)
    }

    /// Both ends, after the ClientHello.
    pub async fn tunnel(&self, host: &str) -> (TcpStream, TcpStream) {
        let (mut client, mut origin) = self.granted(connect(host)).await;
        pass(&mut client, &mut origin, &hello(host)).await;
        (client, origin)
    }

    pub async fn accept(&self) -> TcpStream {
        soon(self.origin.accept()).await.unwrap().0
    }

    pub fn dialled(&self) -> Vec<Ipv4Addr> {
        self.dialled.lock().unwrap().clone()
    }

    pub fn assert_nothing_left_the_proxy(&self) {
        assert_eq!((self.zone.questions(), self.dialled()), (vec![], vec![]));
    }
}

impl Log {
    pub fn audit(&self) -> Arc<Audit> {
        Audit::new(vec![Box::new(self.clone())]).unwrap()
    }

    pub fn text(&self) -> String {
        String::from_utf8(self.text.lock().unwrap().clone()).unwrap()
    }

    pub fn set_full(&self, is_full: bool) {
        *self.failed.lock().unwrap() = is_full.then_some(0);
    }

    pub fn failed_writes(&self) -> usize {
        self.failed.lock().unwrap().unwrap_or(0)
    }

    pub fn records(&self) -> Vec<AuditRecord> {
        self.text().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Waits for a record with this reason, and returns its host.
    pub async fn host_with(&self, reason: Reason) -> String {
        let host = |record: &AuditRecord| {
            record.subject().filter(|subject| subject.reason == reason).map(|it| it.host.clone())
        };
        eventually(|| self.records().iter().find_map(host)).await
    }

    /// Waits for the first closing record, and returns its end and its bytes out and in.
    pub async fn closing(&self) -> (TunnelEnd, u64, u64) {
        let closing = |record: &AuditRecord| match record.event {
            AuditEvent::Close { end, sent, received, .. } => Some((end, sent, received)),
            _ => None,
        };
        eventually(|| self.records().iter().find_map(closing)).await
    }
}

impl Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if let Some(failed) = &mut *self.failed.lock().unwrap() {
            *failed += 1;
            return Err(io::ErrorKind::StorageFull.into());
        }
        Write::write(&mut *self.text.lock().unwrap(), bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Dial for ToOrigin {
    fn dial(&self, address: PublicAddress) -> Dialling<'_> {
        self.dialled.lock().unwrap().push(address.ip());
        match address.ip() {
            SILENT => Box::pin(pending()),
            REFUSING => Box::pin(async { Err(io::ErrorKind::ConnectionRefused.into()) }),
            _ => Box::pin(async { TcpStream::connect(self.origin).await?.try_into() }),
        }
    }
}

pub fn connect(host: &str) -> String {
    format!("CONNECT {host}:443 HTTP/1.1\r\nHost: {host}:443\r\n\r\n")
}

pub fn loopback() -> (TcpListener, SocketAddr) {
    let listener = listen((Ipv4Addr::LOCALHOST, 0).into()).unwrap();
    let address = listener.local_addr().unwrap();
    (listener, address)
}

pub async fn send(address: SocketAddr, bytes: &[u8]) -> TcpStream {
    let mut client = TcpStream::connect(address).await.unwrap();
    client.set_nodelay(true).unwrap();
    client.write_all(bytes).await.unwrap();
    client
}

pub async fn pass(from: &mut TcpStream, to: &mut TcpStream, bytes: &[u8]) {
    let (written, ()) = tokio::join!(from.write_all(bytes), expect(to, bytes));
    written.unwrap();
}

pub async fn expect(stream: &mut TcpStream, bytes: &[u8]) {
    let mut arrived = vec![0; bytes.len()];
    soon(stream.read_exact(&mut arrived)).await.unwrap();
    assert!(arrived == bytes, "other bytes arrived: {:.200}", arrived.escape_ascii().to_string());
}

/// What arrives until the stream ends or is reset.
pub async fn rest(stream: &mut TcpStream) -> Vec<u8> {
    let mut bytes = Vec::new();
    soon(stream.read_to_end(&mut bytes)).await.ok();
    bytes
}

#[track_caller]
pub fn assert_refusal(answer: &str, status: u16, words: &str) {
    assert!(answer.starts_with(&format!("HTTP/1.1 {status} ")), "{answer}");
    assert!(answer.contains(words) && answer.contains("\nhint: "), "{answer}");
}

pub async fn soon<T>(work: impl Future<Output = T>) -> T {
    timeout(PATIENCE, work).await.expect("it never happened")
}

pub async fn eventually<T>(mut found: impl FnMut() -> Option<T>) -> T {
    soon(async {
        loop {
            match found() {
                Some(value) => return value,
                None => sleep(Duration::from_millis(5)).await,
            }
        }
    })
    .await
}
