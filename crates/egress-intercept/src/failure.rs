//! What can go wrong. No message holds a key, or any text that a peer sent.

use std::io;

use ::http::StatusCode;
use egress_policy::{Ambiguity, HTTPS_PORT, Hostname, HostnameError, RuleError, Rules};
use wire::audit::{Reason, Subject};

use crate::{MAX_CONNECTIONS, MAX_STREAMS, Malformed};

/// Why an intercepted connection, or one request on it, ended early.
#[derive(Debug, thiserror::Error)]
pub enum InterceptError {
    #[error("{MAX_CONNECTIONS} connections to hosts with keys or rules are open already")]
    Busy,
    #[error("{MAX_STREAMS} requests to hosts with keys or rules are under way already")]
    ManyStreams,
    #[error("this host no longer has keys or rules; connect again")]
    NoKeys,
    #[error("TLS with the app failed, perhaps as it does not trust the instance's CA: {0}")]
    ClientTls(io::Error),
    #[error("TLS with the origin failed (a private CA belongs in `extra_ca`): {0}")]
    OriginTls(io::Error),
    #[error("the client offers only HTTP/2, which the origin does not")]
    NoHttp2,
    #[error("the connection to the origin was lost")]
    OriginGone,
    #[error(
        "no rule allows this {} request; the sandbox's `rules` for this host are: {rules}",
        method.unwrap_or("kind of")
    )]
    NoRule { method: Option<&'static str>, rules: Rules },
    #[error("this host has rules, and an origin could read the request as another: {0}")]
    Ambiguous(Ambiguity),
    #[error("the request names a host other than the tunnel's")]
    OtherHost,
    #[error("CONNECT and TRACE are not passed on to a host with keys or rules")]
    Method,
    #[error("the request's headers hold too many placeholders")]
    TooManyPlaceholders,
    #[error("the request cannot be passed on to a host with keys or rules: {0}")]
    BadRequest(Malformed),
    #[error("the origin's answer cannot be read: {0}")]
    BadResponse(Malformed),
    #[error("the origin's answer cannot be searched for keys: {0}")]
    Unreadable(&'static str),
}

/// Why a [`Keyring`](crate::Keyring) could not be made.
#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    #[error(transparent)]
    Host(#[from] HostnameError),
    #[error(transparent)]
    Rule(#[from] RuleError),
    #[error("a key or its placeholder is empty, or cannot stand in a header")]
    Key,
    #[error("extra_ca holds something other than PEM certificates")]
    ExtraCa,
    #[error("cannot keep the key of the instance's CA: {0}")]
    Store(#[from] io::Error),
    #[error("cannot make a certificate: {0}")]
    Certificate(#[from] rcgen::Error),
    #[error("cannot set TLS up: {0}")]
    Tls(#[from] rustls::Error),
}

impl InterceptError {
    /// Whether a rule of ours stopped the request, rather than a fault.
    pub fn is_refusal(&self) -> bool {
        self.status().is_client_error()
    }

    /// Its record in the audit.
    pub fn subject(&self, host: &Hostname) -> Subject {
        let method = if let Self::NoRule { method, .. } = self { *method } else { None };
        let subject = Subject::new(host.as_str(), HTTPS_PORT, self.reason());
        Subject { method: method.map(Into::into), ..subject }
    }

    /// For the client's reason header.
    pub(crate) fn code(&self) -> String {
        serde_json::json!(self.reason()).as_str().unwrap_or_default().to_owned()
    }

    pub(crate) fn status(&self) -> StatusCode {
        match self {
            Self::Busy | Self::ManyStreams | Self::NoKeys => StatusCode::SERVICE_UNAVAILABLE,
            Self::ClientTls(_)
            | Self::OriginTls(_)
            | Self::NoHttp2
            | Self::OriginGone
            | Self::BadResponse(_)
            | Self::Unreadable(_) => StatusCode::BAD_GATEWAY,
            Self::NoRule { .. } | Self::Ambiguous(_) => StatusCode::FORBIDDEN,
            Self::OtherHost => StatusCode::MISDIRECTED_REQUEST,
            Self::Method => StatusCode::METHOD_NOT_ALLOWED,
            Self::BadRequest(Malformed::LongLine) => StatusCode::URI_TOO_LONG,
            Self::BadRequest(Malformed::ManyFields) | Self::TooManyPlaceholders => {
                StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE
            }
            Self::BadRequest(_) => StatusCode::BAD_REQUEST,
        }
    }

    fn reason(&self) -> Reason {
        match self {
            Self::Busy | Self::ManyStreams => Reason::TooMany,
            Self::ClientTls(_) => Reason::ClientTls,
            Self::OriginTls(_) | Self::NoHttp2 => Reason::OriginTls,
            Self::OtherHost => Reason::OtherHost,
            Self::NoRule { .. } => Reason::NoRule,
            Self::Ambiguous(_) => Reason::Ambiguous,
            Self::Unreadable(_) => Reason::Unreadable,
            _ if self.is_refusal() => Reason::BadRequest,
            _ => Reason::Unreachable,
        }
    }
}
