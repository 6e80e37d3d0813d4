//! The instance's certificate authority.
//!
//! Only its key is stored. The certificate is signed anew at each provisioning under the same name,
//! so an app that loaded an earlier one goes on trusting what is issued now.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use egress_policy::Hostname;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, CidrSubnet, DistinguishedName, DnType,
    ExtendedKeyUsagePurpose, GeneralSubtree, IsCa, KeyPair, KeyUsagePurpose, NameConstraints,
};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::SetupError;

const KEY_FILE: &str = "authority.key";

pub(crate) struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    /// Clients accept its signature for `hosts` (and, as X.509 has it, names under them) alone.
    pub(crate) fn new<'a>(
        key: KeyPair,
        hosts: impl Iterator<Item = &'a Hostname>,
    ) -> Result<Self, SetupError> {
        let mut params = CertificateParams::default();
        // Clients look roots up by name, so no two instances may share one.
        let id: String =
            params.key_identifier(&key).iter().take(8).map(|byte| format!("{byte:02x}")).collect();
        params.distinguished_name = named(DnType::CommonName, format!("Paddock instance {id}"));
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        params.name_constraints = Some(NameConstraints {
            permitted_subtrees: hosts
                .map(|host| GeneralSubtree::DnsName(host.to_string()))
                .collect(),
            // A kind of name that the constraints leave out is not constrained at all.
            excluded_subtrees: vec![
                GeneralSubtree::IpAddress(CidrSubnet::from_v4_prefix([0; 4], 0)),
                GeneralSubtree::IpAddress(CidrSubnet::from_v6_prefix([0; 16], 0)),
            ],
        });
        Ok(Self(CertifiedIssuer::self_signed(params, key)?))
    }

    pub(crate) fn pem(&self) -> String {
        self.0.pem()
    }

    pub(crate) fn certify(
        &self,
        name: &str,
    ) -> Result<(CertificateDer<'static>, PrivateKeyDer<'static>), SetupError> {
        let key = new_key()?;
        let mut params = CertificateParams::new([name.to_owned()])?;
        // Not a common name, which is too short for some hosts.
        params.distinguished_name = named(DnType::OrganizationName, "Paddock".to_owned());
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        // Python 3.13 and later insist on it.
        params.use_authority_key_identifier_extension = true;
        let certificate = params.signed_by(&key, &self.0)?;
        Ok((certificate.into(), PrivateKeyDer::Pkcs8(key.serialize_der().into())))
    }
}

pub(crate) fn stored_key(state_dir: &Path) -> Option<KeyPair> {
    KeyPair::from_pem(&fs::read_to_string(state_dir.join(KEY_FILE)).ok()?).ok()
}

pub(crate) fn store_new_key(state_dir: &Path) -> Result<KeyPair, SetupError> {
    let key = new_key()?;
    let mut options = OpenOptions::new();
    options.write(true).create(true).truncate(true).mode(0o600);
    options.open(state_dir.join(KEY_FILE))?.write_all(key.serialize_pem().as_bytes())?;
    Ok(key)
}

/// rcgen's default, P-384, would triple the cost of a new connection.
fn new_key() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}

fn named(kind: DnType, value: String) -> DistinguishedName {
    let mut name = DistinguishedName::new();
    name.push(kind, value);
    name
}

#[cfg(test)]
mod tests {
    use rustls::RootCertStore;
    use rustls::client::WebPkiServerVerifier;
    use rustls::client::danger::ServerCertVerifier;
    use rustls::pki_types::UnixTime;

    use super::*;
    use crate::keyring::cryptography;

    #[test]
    fn even_its_own_key_cannot_vouch_for_another_name_or_an_address() {
        let host = "api.example.com".parse().unwrap();
        let authority = Authority::new(new_key().unwrap(), [&host].into_iter()).unwrap();
        let mut roots = RootCertStore::empty();
        roots.add(authority.0.der().clone()).unwrap();
        let verifier = WebPkiServerVerifier::builder_with_provider(roots.into(), cryptography())
            .build()
            .unwrap();
        let accepted = |name: &'static str| {
            let (leaf, _) = authority.certify(name).unwrap();
            let name = name.try_into().unwrap();
            verifier.verify_server_cert(&leaf, &[], &name, &[], UnixTime::now()).is_ok()
        };

        assert!(accepted("api.example.com"));
        for name in ["example.com", "xapi.example.com", "example.org", "192.0.2.1", "2001:db8::1"] {
            assert!(!accepted(name), "{name}");
        }
    }
}
