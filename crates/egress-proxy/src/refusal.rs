//! Every way of saying no: its reason for the audit, and its words for the client.

use std::io;
use std::net::Ipv4Addr;
use std::time::Duration;

use egress_policy::{Denial, GateRefusal, HelloError, Hostname};
use hyper::StatusCode;
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy, sink};
use tokio::time::timeout;
use wire::audit::Reason;
use wire::egress::REASON_HEADER;

use crate::resolve::LookupError;
use crate::socket::Socket;

/// A fatal `access_denied`, for a client that now expects TLS.
const TLS_ALERT: [u8; 7] = [21, 3, 3, 0, 2, 2, 49];
const LINGER: Duration = Duration::from_secs(1);
const LINGER_BYTES: u64 = 1 << 20;

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error(transparent)]
    Denied(#[from] Denial),
    #[error("{0} is not on the allowlist, and nobody answered in time")]
    Unanswered(Hostname),
    #[error("this proxy takes only CONNECT, so that it never sees what is sent")]
    Method,
    #[error("the request head is too large")]
    HeadTooLarge,
    #[error("the request did not arrive in time")]
    TooSlow,
    #[error("too many tunnels are open")]
    TooMany,
    #[error("this service has no way out, as its networks are all internal")]
    Offline,
    #[error(transparent)]
    Port(GateRefusal),
    #[error("the DNS look-up failed: {0}")]
    Dns(String),
    #[error("cannot connect: {0}")]
    Unreachable(#[from] io::Error),
    #[error("the audit cannot be written, and no tunnel opens unrecorded")]
    Unrecorded,
}

/// What the client expects to read next.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum ClientProtocol {
    Http,
    Tls,
}

impl Refusal {
    pub fn reason(&self) -> Reason {
        match self {
            Self::Denied(denial) => match denial {
                Denial::Malformed => Reason::BadRequest,
                Denial::Address => Reason::IpAddress,
                Denial::NotListed(_) => Reason::NotListed,
                Denial::Port(_) => Reason::Port,
                Denial::NoAddress => Reason::NoAddress,
                Denial::NotPublic(..) => Reason::NotPublic,
                Denial::OtherServerName(_) => Reason::ServerName,
                Denial::Hello(HelloError::NoServerName) => Reason::ServerName,
                Denial::Hello(HelloError::NotTls) => Reason::NotTls,
                Denial::Hello(HelloError::TooLarge) => Reason::TooLarge,
            },
            Self::Unanswered(_) => Reason::Unanswered,
            Self::Method => Reason::Method,
            Self::HeadTooLarge => Reason::TooLarge,
            Self::TooSlow => Reason::TooSlow,
            Self::TooMany => Reason::TooMany,
            Self::Offline => Reason::Offline,
            Self::Port(GateRefusal::Host(_)) => Reason::PortHost,
            Self::Port(GateRefusal::Request(_)) => Reason::BadRequest,
            Self::Dns(_) => Reason::DnsFailed,
            Self::Unreachable(_) => Reason::Unreachable,
            Self::Unrecorded => Reason::Unrecorded,
        }
    }

    /// For the operator alone: the app has no need to learn private addresses.
    pub fn address(&self) -> Option<Ipv4Addr> {
        match self {
            Self::Denied(Denial::NotPublic(address, _)) => Some(*address),
            _ => None,
        }
    }

    /// Closing with unread bytes resets the connection, which can destroy the answer on its way.
    /// So this reads on for a moment.
    pub async fn send(&self, mut client: &Socket, speaks: ClientProtocol) {
        let answer = match speaks {
            ClientProtocol::Http => self.response().into_bytes(),
            ClientProtocol::Tls => TLS_ALERT.into(),
        };
        let send = async {
            client.write_all(&answer).await?;
            client.shutdown().await?;
            copy(&mut client.take(LINGER_BYTES), &mut sink()).await
        };
        // A client that has gone needs no answer.
        timeout(LINGER, send).await.ok();
    }

    fn response(&self) -> String {
        let (status, hint) = self.status_and_hint();
        let body = format!("error: {self}\nhint: {hint}\n");
        let allow = if matches!(self, Self::Method) { "Allow: CONNECT\r\n" } else { "" };
        let reason = serde_json::json!(self.reason());
        format!(
            "HTTP/1.1 {status}\r\n{REASON_HEADER}: {}\r\n{allow}Content-Type: text/plain\r\n\
             Content-Length: {}\r\nConnection: close\r\n\r\n{body}",
            reason.as_str().unwrap_or_default(),
            body.len()
        )
    }

    fn status_and_hint(&self) -> (StatusCode, String) {
        let (status, hint) = match self {
            Self::Denied(Denial::NotListed(host)) | Self::Unanswered(host) => {
                let hint = format!(
                    "the sandbox's operator can run `manage allow NAME {host}`, \
                     or add it to SANDBOX_EGRESS_HOSTS"
                );
                return (StatusCode::FORBIDDEN, hint);
            }
            Self::Denied(Denial::Malformed) => {
                (StatusCode::BAD_REQUEST, "send `CONNECT api.example.com:443 HTTP/1.1`")
            }
            Self::Denied(Denial::Address) => {
                (StatusCode::FORBIDDEN, "ask for the host by a name that is on the allowlist")
            }
            Self::Denied(Denial::NotPublic(..)) => (
                StatusCode::FORBIDDEN,
                "only public addresses are dialled; the operator can grant a local service with \
                 `forwards`, or pick another resolver with `dns`",
            ),
            Self::Denied(Denial::NoAddress) => {
                (StatusCode::BAD_GATEWAY, "check its spelling; IPv6 is not used")
            }
            Self::Denied(_) => (StatusCode::FORBIDDEN, "use an https:// URL without a port"),
            Self::Method => (
                StatusCode::METHOD_NOT_ALLOWED,
                "use an https:// URL, and a client that tunnels through HTTPS_PROXY",
            ),
            Self::HeadTooLarge => {
                (StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE, "CONNECT needs no headers")
            }
            Self::Port(GateRefusal::Host(_)) => (
                StatusCode::FORBIDDEN,
                "use 127.0.0.1 or localhost, or list the name under `port_hosts`",
            ),
            Self::Offline => (
                StatusCode::FORBIDDEN,
                "the Compose file can give it a network that is not `internal`",
            ),
            Self::Port(GateRefusal::Request(_)) => {
                (StatusCode::BAD_REQUEST, "send well-formed HTTP/1.1")
            }
            Self::TooSlow => (StatusCode::REQUEST_TIMEOUT, "send the request once connected"),
            Self::TooMany => (StatusCode::SERVICE_UNAVAILABLE, "close some, or reuse connections"),
            Self::Unrecorded => {
                (StatusCode::SERVICE_UNAVAILABLE, "the operator must make room on the audit's disk")
            }
            Self::Unreachable(error) if error.kind() == io::ErrorKind::TimedOut => {
                (StatusCode::GATEWAY_TIMEOUT, "the host is allowed; try again")
            }
            Self::Dns(_) | Self::Unreachable(_) => {
                (StatusCode::BAD_GATEWAY, "the host is allowed; try again")
            }
        };
        (status, hint.into())
    }
}

impl From<LookupError> for Refusal {
    fn from(error: LookupError) -> Self {
        match error {
            LookupError::NoAddress => Denial::NoAddress.into(),
            LookupError::Failed(cause) => Self::Dns(cause),
        }
    }
}
