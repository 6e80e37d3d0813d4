//! What can go wrong. No message holds a key, or any text that a peer sent.

use std::io;

use egress_policy::HostnameError;

use crate::{MAX_CONNECTIONS, Malformed};

/// Why an intercepted connection ended early.
#[derive(Debug, thiserror::Error)]
pub enum InterceptError {
    #[error("{MAX_CONNECTIONS} connections to hosts with keys are open already")]
    Busy,
    #[error("this host no longer has keys; connect again")]
    NoKeys,
    #[error("TLS with the app failed, perhaps as it does not trust the instance's CA: {0}")]
    ClientTls(io::Error),
    #[error("TLS with the origin failed (a private CA belongs in `extra_ca`): {0}")]
    OriginTls(io::Error),
    #[error("the request names a host other than the tunnel's")]
    OtherHost,
    #[error("CONNECT and TRACE are not passed on to a host with keys")]
    Method,
    #[error("the request's headers hold too many placeholders")]
    TooManyPlaceholders,
    #[error("the request cannot be passed on to a host with keys: {0}")]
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
        self.status().starts_with('4')
    }

    pub(crate) fn status(&self) -> &'static str {
        match self {
            Self::Busy | Self::NoKeys => "503 Service Unavailable",
            Self::ClientTls(_)
            | Self::OriginTls(_)
            | Self::BadResponse(_)
            | Self::Unreadable(_) => "502 Bad Gateway",
            Self::OtherHost => "421 Misdirected Request",
            Self::Method => "405 Method Not Allowed",
            Self::BadRequest(Malformed::LongLine) => "414 URI Too Long",
            Self::BadRequest(Malformed::ManyFields) | Self::TooManyPlaceholders => {
                "431 Request Header Fields Too Large"
            }
            Self::BadRequest(_) => "400 Bad Request",
        }
    }
}
