//! The roots that the app trusts, as files in the control volume and variables that point to them.
//!
//! `egress` adds the instance's own CA to each `*.pem` before it publishes them.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use pem::{EncodeConfig, LineEnding, Pem};
use wire::Secret;
use wire::layout::CONTROL_DIR;

/// For clients that take one file in place of their own roots. The image may have none to copy.
const ALL_ROOTS: &str = "ca-bundle.pem";
/// For clients that add a file to their own roots.
const ADDED_ROOTS: &str = "ca-extra.pem";
/// Settings that name those, for the clients that have no variable for a file of roots.
const FOR_WGET: &str = "wgetrc";
const FOR_APT: &str = "apt.conf";

const VARIABLES: [(&str, &str); 12] = [
    // OpenSSL, and so Python's ssl; also httpx, Go and uv.
    ("SSL_CERT_FILE", ALL_ROOTS),
    ("CURL_CA_BUNDLE", ALL_ROOTS),
    ("GIT_SSL_CAINFO", ALL_ROOTS),
    ("REQUESTS_CA_BUNDLE", ALL_ROOTS),
    ("PIP_CERT", ALL_ROOTS),
    ("AWS_CA_BUNDLE", ALL_ROOTS),
    ("CARGO_HTTP_CAINFO", ALL_ROOTS),
    ("GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", ALL_ROOTS),
    ("HTTPLIB2_CA_CERTS", ALL_ROOTS),
    ("NODE_EXTRA_CA_CERTS", ADDED_ROOTS),
    ("SYSTEM_WGETRC", FOR_WGET),
    ("APT_CONFIG", FOR_APT),
];

pub fn files(extra_ca: &str) -> BTreeMap<String, String> {
    static PUBLIC: LazyLock<String> = LazyLock::new(|| {
        webpki_root_certs::TLS_SERVER_ROOT_CERTS.iter().map(|root| pem(root)).collect()
    });
    BTreeMap::from([
        (ALL_ROOTS.to_owned(), [&PUBLIC, extra_ca].concat()),
        (ADDED_ROOTS.to_owned(), extra_ca.to_owned()),
        (FOR_WGET.to_owned(), format!("ca_certificate = {CONTROL_DIR}/{ALL_ROOTS}\n")),
        (FOR_APT.to_owned(), format!("Acquire::https::CAInfo \"{CONTROL_DIR}/{ALL_ROOTS}\";\n")),
    ])
}

pub fn variables() -> [(String, Secret); VARIABLES.len()] {
    VARIABLES.map(|(name, file)| (name.to_owned(), Secret::new(format!("{CONTROL_DIR}/{file}"))))
}

pub fn pem(certificate: &[u8]) -> String {
    let unix = EncodeConfig::new().set_line_ending(LineEnding::LF);
    pem::encode_config(&Pem::new("CERTIFICATE", certificate), unix)
}
