//! Asks `egress` for a tunnel, as any client in the app could.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::time::Duration;
use std::{env, thread};

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{AlertDescription, ClientConfig, ClientConnection, RootCertStore};
use serde::{Deserialize, Serialize};
use wire::egress::REASON_HEADER;
use wire::layout::{PROXY_HOST, PROXY_PORT};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "outcome", rename_all = "snake_case")]
pub enum Outcome {
    /// The proxy answered with this status, reason code and text.
    Refused {
        status: u16,
        reason: Option<String>,
        text: String,
    },
    /// The handshake was answered with the alert `access_denied`.
    Denied,
    /// The proxy agreed: to a tunnel for which no handshake was asked, or to a rehearsed request.
    Opened,
    /// The origin proved its name.
    Secured {
        protocol: String,
    },
    /// The origin answered, with a certificate that the app would not accept.
    Untrusted {
        text: String,
    },
    Failed {
        text: String,
    },
}

/// A request for `host`, in a tunnel to `name`. No resolver knows that name, so the request can
/// only reach an `egress` that expects it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Rehearsal {
    pub name: String,
    pub host: String,
    pub request: String,
}

const PATIENCE: Duration = Duration::from_secs(20);
const REPLY_BYTES: u64 = 8192;

/// `target` is `host:port`.
pub fn attempt(target: &str, handshake: bool) -> Outcome {
    open(target, handshake).unwrap_or_else(|error| Outcome::Failed { text: error.to_string() })
}

/// Opens TLS to `name` straight at this port of the proxy, as a client that ignores it would.
pub fn bypass(name: &str, port: u16) -> Outcome {
    let outcome = connect(port).and_then(|stream| shake_hands(stream, name));
    outcome.unwrap_or_else(|error| Outcome::Failed { text: error.to_string() })
}

pub fn rehearse(Rehearsal { name, host, request }: &Rehearsal) -> Outcome {
    let ask = || {
        let (mut stream, reply) = ask_for_tunnel(&format!("{name}:443"))?;
        if reply != Outcome::Opened {
            return Ok(reply);
        }
        let mut tls = client(host)?;
        let mut stream = rustls::Stream::new(&mut tls, &mut stream);
        stream.write_all(request.as_bytes())?;
        read_reply(BufReader::new(stream.take(REPLY_BYTES)))
    };
    ask().unwrap_or_else(|error| Outcome::Failed { text: error.to_string() })
}

pub fn try_all(targets: &[String], handshake: bool) -> io::Result<Vec<Outcome>> {
    thread::scope(|scope| {
        let threads = targets.iter().map(|target| {
            thread::Builder::new().spawn_scoped(scope, move || attempt(target, handshake))
        });
        let threads = threads.collect::<io::Result<Vec<_>>>()?.into_iter();
        threads.map(|it| it.join().map_err(|_| io::Error::other("a probe panicked"))).collect()
    })
}

fn open(target: &str, handshake: bool) -> io::Result<Outcome> {
    match ask_for_tunnel(target)? {
        (stream, Outcome::Opened) if handshake => shake_hands(stream, target),
        (_, outcome) => Ok(outcome),
    }
}

fn ask_for_tunnel(target: &str) -> io::Result<(TcpStream, Outcome)> {
    if !target.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(io::Error::other("a host name has no spaces, and is written in ASCII"));
    }
    let mut stream = connect(PROXY_PORT)?;
    stream.write_all(format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n\r\n").as_bytes())?;
    let reply = read_reply(BufReader::new((&stream).take(REPLY_BYTES)))?;
    Ok((stream, reply))
}

/// `HTTPS_PROXY` is not asked, since a stack may have a proxy of its own there.
fn connect(port: u16) -> io::Result<TcpStream> {
    let stream = TcpStream::connect((PROXY_HOST, port))?;
    stream.set_read_timeout(Some(PATIENCE))?;
    Ok(stream)
}

fn read_reply(mut reply: impl BufRead) -> io::Result<Outcome> {
    let lines = (&mut reply).lines().take_while(|line| !line.as_ref().is_ok_and(String::is_empty));
    let head = lines.collect::<io::Result<Vec<_>>>()?;
    let status = head.first().and_then(|line| line.split(' ').nth(1)?.parse().ok());
    let status: u16 = status.ok_or_else(|| crate::unreadable("the proxy's reply"))?;
    if (200..300).contains(&status) {
        return Ok(Outcome::Opened);
    }
    let header = |wanted: &str| {
        let mut fields = head.iter().filter_map(|line| line.split_once(':'));
        fields.find(|(name, _)| name.eq_ignore_ascii_case(wanted)).map(|(_, value)| value.trim())
    };
    let length = header("content-length").and_then(|length| length.parse().ok()).unwrap_or(0);
    let text = io::read_to_string(reply.take(length))?.trim().to_owned();
    Ok(Outcome::Refused { status, reason: header(REASON_HEADER).map(Into::into), text })
}

#[expect(deprecated, reason = "ring has no post-quantum key exchange, and no secret is sent")]
fn client(host: &str) -> io::Result<ClientConnection> {
    let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
    let config =
        ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into())
            .with_safe_default_protocol_versions()
            .map_err(io::Error::other)?
            .with_root_certificates(roots())
            .with_no_client_auth();
    ClientConnection::new(Arc::new(config), name).map_err(io::Error::other)
}

fn shake_hands(mut stream: TcpStream, target: &str) -> io::Result<Outcome> {
    let mut tls = client(target.rsplit_once(':').map_or(target, |(host, _)| host))?;
    while tls.is_handshaking() {
        if let Err(error) = tls.complete_io(&mut stream) {
            return match error.get_ref().and_then(|cause| cause.downcast_ref()) {
                Some(rustls::Error::InvalidCertificate(_)) => {
                    Ok(Outcome::Untrusted { text: error.to_string() })
                }
                Some(rustls::Error::AlertReceived(AlertDescription::AccessDenied)) => {
                    Ok(Outcome::Denied)
                }
                _ => Err(error),
            };
        }
    }
    let is_current = tls.protocol_version() == Some(rustls::ProtocolVersion::TLSv1_3);
    Ok(Outcome::Secured { protocol: if is_current { "TLS 1.3" } else { "TLS 1.2" }.into() })
}

/// The public roots, and whatever else the app has been told to trust.
fn roots() -> RootCertStore {
    let mut roots = RootCertStore { roots: webpki_roots::TLS_SERVER_ROOTS.to_vec() };
    let bundle = env::var_os("SSL_CERT_FILE").and_then(|f| CertificateDer::pem_file_iter(f).ok());
    roots.add_parsable_certificates(bundle.into_iter().flatten().flatten());
    roots
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_keeps_its_reason_and_text() {
        let reply =
            b"HTTP/1.1 403 Forbidden\r\nPaddock-Reason: port\r\nContent-Length: 3\r\n\r\nno\n";
        let refusal =
            Outcome::Refused { status: 403, reason: Some("port".into()), text: "no".into() };
        assert_eq!(read_reply(&reply[..]).unwrap(), refusal);
    }

    #[test]
    fn a_closed_connection_is_not_a_refusal() {
        assert!(read_reply(&b""[..]).is_err());
    }

    #[test]
    fn a_target_cannot_add_a_line_to_the_request() {
        let Outcome::Failed { text } = attempt("a.invalid:443 HTTP/1.1\r\nX: y", false) else {
            panic!("the target was sent");
        };
        assert!(text.contains("no spaces"));
    }
}
