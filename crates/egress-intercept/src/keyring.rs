//! Everything that one provisioning decides: which host has which keys and rules, and the TLS for
//! each.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use egress_policy::{Hostname, Rules};
use rustls::crypto::CryptoProvider;
use rustls::crypto::ring::{self, kx_group};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio_rustls::TlsConnector;
use wire::egress::{Interception, Key};

use crate::SetupError;
use crate::authority::{self, Authority};
use crate::fill::Keys;

/// The default holds no keys.
#[derive(Default)]
pub struct Keyring {
    sites: BTreeMap<Hostname, Arc<Site>>,
}

/// One intercepted host.
pub(crate) struct Site {
    pub(crate) name: ServerName<'static>,
    /// It names no protocol, which depends on the client and the origin.
    pub(crate) server: ServerConfig,
    pub(crate) connector: TlsConnector,
    pub(crate) keys: Keys,
    /// `None` lets any request through.
    pub(crate) rules: Option<Rules>,
}

impl Keyring {
    /// Puts the CA's certificate first in each `*.pem` of `published_files`, which the caller then
    /// writes to `control_dir`. The CA's key stays in `state_dir`, which no app mounts.
    ///
    /// While `control_dir` still holds those files, a running app may have loaded them, so the CA
    /// is kept. `stop` removes that folder, and the next start gets a new CA.
    pub fn new(
        interception: &Interception,
        state_dir: &Path,
        control_dir: &Path,
        published_files: &mut BTreeMap<String, String>,
    ) -> Result<Self, SetupError> {
        let (mut keys, mut rules) = (keys_by_host(interception)?, rules_by_host(interception)?);
        for host in rules.keys() {
            keys.entry(host.clone()).or_default();
        }
        if keys.is_empty() {
            return Ok(Self::default());
        }
        let connector = connector(interception.extra_ca.as_deref())?;

        let is_bundle = |name: &&String| name.ends_with(".pem");
        let in_use =
            published_files.keys().filter(is_bundle).any(|name| control_dir.join(name).exists());
        let key = match authority::stored_key(state_dir).filter(|_| in_use) {
            Some(key) => key,
            None => authority::store_new_key(state_dir)?,
        };
        let authority = Authority::new(key, keys.keys())?;

        let mut sites = BTreeMap::new();
        for (host, keys) in keys {
            let name =
                host.to_string().try_into().map_err(|_| rustls::Error::UnsupportedNameType)?;
            let (server, rules) = (server(&authority, &host)?, rules.remove(&host));
            sites.insert(
                host,
                Arc::new(Site { name, server, connector: connector.clone(), keys, rules }),
            );
        }
        for (_, bundle) in published_files.iter_mut().filter(|(name, _)| is_bundle(name)) {
            // Java and Chromium import only a file's first certificate.
            bundle.insert_str(0, &authority.pem());
        }
        Ok(Self { sites })
    }

    pub(crate) fn site(&self, host: &Hostname) -> Option<&Arc<Site>> {
        self.sites.get(host)
    }

    pub(crate) fn rules(&self) -> BTreeMap<Hostname, Rules> {
        let ruled =
            |(host, site): (&Hostname, &Arc<Site>)| Some((host.clone(), site.rules.clone()?));
        self.sites.iter().filter_map(ruled).collect()
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = &Key> {
        self.sites.values().flat_map(|site| site.keys.iter())
    }
}

#[expect(
    deprecated,
    reason = "ring has no post-quantum key exchange, but is far smaller than aws-lc"
)]
pub(crate) fn cryptography() -> Arc<CryptoProvider> {
    // The first group is the one that a handshake opens with. P-384 costs ten times as much.
    let kx_groups = vec![kx_group::X25519, kx_group::SECP256R1, kx_group::SECP384R1];
    CryptoProvider { kx_groups, ..ring::default_provider() }.into()
}

fn keys_by_host(interception: &Interception) -> Result<BTreeMap<Hostname, Keys>, SetupError> {
    let mut by_host = BTreeMap::<Hostname, Keys>::new();
    for key in &interception.keys {
        for host in &key.hosts {
            by_host.entry(host.parse()?).or_default().add(key)?;
        }
    }
    Ok(by_host)
}

fn rules_by_host(interception: &Interception) -> Result<BTreeMap<Hostname, Rules>, SetupError> {
    let parse = |(host, rules): (&String, &Vec<String>)| {
        Ok((host.parse()?, rules.iter().map(|rule| rule.parse()).collect::<Result<_, _>>()?))
    };
    interception.rules.iter().map(parse).collect()
}

fn server(authority: &Authority, host: &Hostname) -> Result<ServerConfig, SetupError> {
    let (certificate, key) = authority.certify(host.as_str())?;
    Ok(ServerConfig::builder_with_provider(cryptography())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(vec![certificate], key)?)
}

fn connector(extra_ca: Option<&str>) -> Result<TlsConnector, SetupError> {
    let mut roots = RootCertStore { roots: webpki_roots::TLS_SERVER_ROOTS.to_vec() };
    for certificate in CertificateDer::pem_slice_iter(extra_ca.unwrap_or_default().as_bytes()) {
        let certificate = certificate.map_err(|_| SetupError::ExtraCa)?;
        roots.add(certificate).map_err(|_| SetupError::ExtraCa)?;
    }
    let config = ClientConfig::builder_with_provider(cryptography())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    Ok(Arc::new(config).into())
}
