//! What can go wrong. No message holds a key, or any text that the app sent.

use std::io;

use egress_policy::HostnameError;
use hyper::StatusCode;

use crate::MAX_CONNECTIONS;

/// Why an intercepted connection ended early.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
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
    #[error("the only transfer coding passed on to a host with keys is chunked")]
    TransferCoding,
    #[error("the request's headers hold too many placeholders")]
    TooManyPlaceholders,
    #[error("the app did not send HTTP/1.1: {0}")]
    BadRequest(hyper::Error),
    #[error("the origin did not answer in HTTP/1.1: {0}")]
    BadResponse(hyper::Error),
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

impl Failure {
    /// Whether a rule of ours stopped the request, rather than a fault.
    pub fn is_refusal(&self) -> bool {
        self.status().is_client_error()
    }

    pub(crate) fn status(&self) -> StatusCode {
        match self {
            Self::Busy | Self::NoKeys => StatusCode::SERVICE_UNAVAILABLE,
            Self::ClientTls(_) | Self::OriginTls(_) | Self::BadResponse(_) => {
                StatusCode::BAD_GATEWAY
            }
            Self::OtherHost => StatusCode::MISDIRECTED_REQUEST,
            Self::Method => StatusCode::METHOD_NOT_ALLOWED,
            Self::TransferCoding | Self::BadRequest(_) => StatusCode::BAD_REQUEST,
            Self::TooManyPlaceholders => StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE,
        }
    }
}
