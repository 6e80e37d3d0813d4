//! An interceptor between a client and an origin that both speak raw bytes over TLS, in memory.

use std::collections::BTreeMap;
use std::fs;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use egress_intercept::{InterceptError, Interceptor, Keyring};
use rcgen::{CertifiedKey, KeyPair};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};
use tokio::task::JoinHandle;
use tokio_rustls::{TlsAcceptor, TlsConnector, TlsStream};
use wire::Secret;
use wire::audit::Subject;
use wire::egress::{Interception, Key};

pub const API: &str = "api.example.com";
pub const GIT: &str = "git.example.com";
pub const OK: &str = "HTTP/1.1 200 Fine\r\nContent-Length: 2\r\n\r\nok";

pub struct Rig {
    pub interceptor: Arc<Interceptor>,
    pub state: TempDir,
    pub control: TempDir,
    /// What the client trusts.
    pub bundle: String,
    /// What the origin shows.
    pub origin: CertifiedKey<KeyPair>,
    pub extra_ca: Option<String>,
    /// Those of [`API`], from the next provisioning on.
    pub rules: Option<&'static [&'static str]>,
    pub client_offers: &'static [&'static str],
    pub origin_offers: &'static [&'static str],
    /// How much the origin can send before any of it is read.
    pub origin_pipe_bytes: usize,
    pub recorded: Arc<Mutex<Vec<Subject>>>,
}

pub struct Tunnel {
    pub client: Peer,
    pub origin: Peer,
    pub served: JoinHandle<Result<(), InterceptError>>,
}

/// Holds nothing if its handshake failed.
pub struct Peer(pub Option<TlsStream<DuplexStream>>);

impl Rig {
    /// `$api` stands for `sk-1` at [`API`], and `$git` for `ghp` at [`GIT`]. Both also go
    /// into the headers `A` and `B`.
    pub fn new() -> Self {
        let origin = rcgen::generate_simple_self_signed([API.into(), GIT.into()]).unwrap();
        let mut rig = Self {
            interceptor: Arc::default(),
            state: TempDir::new().unwrap(),
            control: TempDir::new().unwrap(),
            bundle: String::new(),
            extra_ca: Some(origin.cert.pem()),
            origin,
            rules: None,
            client_offers: &["h2", "http/1.1"],
            origin_offers: &["http/1.1"],
            origin_pipe_bytes: 4096,
            recorded: Arc::default(),
        };
        rig.bundle = rig.provision("sk-1");
        rig
    }

    /// Returns the published bundle.
    pub fn provision(&self, api_key: &str) -> String {
        let mut files = BTreeMap::from([("roots.pem".to_owned(), String::new())]);
        self.interceptor.install(self.keyring(api_key, &mut files));
        fs::write(self.control.path().join("roots.pem"), &files["roots.pem"]).unwrap();
        files.remove("roots.pem").unwrap()
    }

    pub fn keyring(&self, api_key: &str, files: &mut BTreeMap<String, String>) -> Keyring {
        let key = |placeholder: &str, value: &str, host: &str| Key {
            placeholder: placeholder.into(),
            value: Secret::new(value),
            hosts: vec![host.into()],
            headers: vec!["a".into(), "b".into()],
        };
        let keys = vec![key("$api", api_key, API), key("$git", "ghp", GIT)];
        let rules = self.rules.map(|all| (API.into(), all.iter().map(|&it| it.into()).collect()));
        let (rules, extra_ca) = (rules.into_iter().collect(), self.extra_ca.clone());
        let interception = Interception { keys, rules, extra_ca };
        Keyring::new(&interception, self.state.path(), self.control.path(), files).unwrap()
    }

    pub async fn open(&self, host: &'static str) -> Tunnel {
        let (client, client_end) = duplex(4096);
        let (origin, origin_end) = duplex(self.origin_pipe_bytes);
        let (interceptor, recorded) = (Arc::clone(&self.interceptor), Arc::clone(&self.recorded));
        let served = tokio::spawn(async move {
            let record = |subject| recorded.lock().unwrap().push(subject);
            interceptor.serve(&host.parse().unwrap(), client_end, origin_end, &record).await
        });
        let client = self.connector().connect(host.try_into().unwrap(), client);
        let (client, origin) = tokio::join!(client, self.acceptor().accept(origin));
        let (client, origin) = (client.ok().map(Into::into), origin.ok().map(Into::into));
        Tunnel { client: Peer(client), origin: Peer(origin), served }
    }

    pub fn connector(&self) -> TlsConnector {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(self.bundle.as_bytes()).unwrap()).unwrap();
        let mut config = ClientConfig::builder_with_provider(cryptography())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots)
            .with_no_client_auth();
        config.alpn_protocols = self.client_offers.iter().map(|&name| name.into()).collect();
        Arc::new(config).into()
    }

    fn acceptor(&self) -> TlsAcceptor {
        let key = PrivateKeyDer::Pkcs8(self.origin.signing_key.serialize_der().into());
        let chain = vec![self.origin.cert.der().clone()];
        let config = ServerConfig::builder_with_provider(cryptography())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(chain, key);
        let mut config = config.unwrap();
        config.alpn_protocols = self.origin_offers.iter().map(|&name| name.into()).collect();
        Arc::new(config).into()
    }
}

impl Tunnel {
    /// Sends `text` from the client, and expects it unchanged at the origin.
    pub async fn up(&mut self, text: &str) {
        tokio::join!(self.client.send(text), self.origin.expect(text));
    }

    pub async fn down(&mut self, text: &str) {
        tokio::join!(self.origin.send(text), self.client.expect(text));
    }

    pub async fn failure(self) -> InterceptError {
        soon(self.served).await.unwrap().unwrap_err()
    }
}

impl Peer {
    pub fn stream(&mut self) -> &mut TlsStream<DuplexStream> {
        self.0.as_mut().expect("the handshake succeeded")
    }

    pub async fn send(&mut self, text: &(impl AsRef<[u8]> + ?Sized)) {
        soon(self.stream().write_all(text.as_ref())).await.unwrap();
        soon(self.stream().flush()).await.unwrap();
    }

    pub async fn expect(&mut self, text: &(impl AsRef<[u8]> + ?Sized)) {
        let (received, text) = (self.take(text.as_ref().len()).await, text.as_ref());
        assert!(received == text, "{:.400}", received.escape_ascii().to_string());
    }

    pub async fn take(&mut self, length: usize) -> Vec<u8> {
        let mut received = vec![0; length];
        soon(self.stream().read_exact(&mut received)).await.unwrap();
        received
    }

    /// Everything up to and including `end`.
    pub async fn until(&mut self, end: &str) -> String {
        let mut received = Vec::new();
        while !received.ends_with(end.as_bytes()) {
            received.extend(self.take(1).await);
        }
        String::from_utf8(received).unwrap()
    }

    /// The head and the content of the next answer, which must be well framed.
    pub async fn answer(&mut self) -> (String, String) {
        let head = self.until("\r\n\r\n").await;
        let mut content = Vec::new();
        if let Some(length) = head.lines().find_map(|line| line.strip_prefix("Content-Length: ")) {
            content = self.take(length.parse().unwrap()).await;
        } else {
            assert!(head.contains("Transfer-Encoding: chunked"), "{head}");
            while let size @ 1.. =
                usize::from_str_radix(self.until("\r\n").await.trim(), 16).unwrap()
            {
                content.extend(self.take(size).await);
                self.expect("\r\n").await;
            }
            self.expect("\r\n").await;
        }
        (head, String::from_utf8(content).unwrap())
    }

    /// Everything until the connection ends, cleanly or not.
    pub async fn rest(&mut self) -> String {
        let mut received = Vec::new();
        let _ = soon(self.stream().read_to_end(&mut received)).await;
        String::from_utf8(received).unwrap()
    }
}

pub fn get(host: &str, headers: &str) -> String {
    format!("GET / HTTP/1.1\r\nHost: {host}\r\n{headers}\r\n")
}

#[expect(deprecated, reason = "ring is the only provider that is built")]
fn cryptography() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

pub async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(60), future).await.expect("it hung")
}
