//! The certificate authority that signs for inspected hosts.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use egressd_policy::Host;
use parking_lot::Mutex;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose, PublicKeyData, SanType,
};
use rustls::ServerConfig;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::NoServerSessionStorage;
use rustls::sign::{CertifiedKey, SingleCertAndKey};

use super::signer::Signer;
use super::{provider, read_pem};
use crate::setup_error::SetupError;

/// Allows for clients whose clocks are behind.
const BACKDATED: Duration = Duration::from_hours(24);
const LEAF_LIFETIME: Duration = Duration::from_hours(7 * 24);
const LEAF_RENEWAL: Duration = Duration::from_hours(24);
const MAX_CACHED_LEAVES: usize = 4096;

/// Its key never leaves it, except through [`key_pem`](Self::key_pem).
pub struct Authority {
    issuer: Issuer<'static, Signer>,
    /// The signing certificate, and after it any others that clients should trust.
    certificates: Vec<CertificateDer<'static>>,
    leaves: Mutex<HashMap<Host, (Arc<SingleCertAndKey>, SystemTime)>>,
}

type Failure = Box<dyn std::error::Error + Send + Sync>;

impl Authority {
    /// A new authority, which can sign no further authority.
    pub fn generate(name: &str, lifetime: Duration) -> Result<Self, SetupError> {
        let generate = || -> Result<Self, Failure> {
            let key = Signer::generate()?;
            // Clients look an issuer up by its name, so no two may share one.
            let unique: String = key
                .der_bytes()
                .iter()
                .skip(1)
                .take(4)
                .map(|byte| format!("{byte:02x}"))
                .collect();
            let mut params = dated_params(&format!("{name} {unique}"), lifetime);
            params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
            params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
            let certificates = vec![params.self_signed(&key)?.into()];
            Ok(Self {
                issuer: Issuer::new(params, key),
                certificates,
                leaves: Mutex::default(),
            })
        };
        generate()
            .map_err(|error| SetupError(format!("cannot make a certificate authority: {error}")))
    }

    /// Signs with the certificate in the first file that belongs to the key in the second. Others
    /// in that file are passed on to clients, for a chain or a rotation.
    pub fn read(certificate_file: &Path, key_file: &Path) -> Result<Self, SetupError> {
        let mut certificates: Vec<CertificateDer> = read_pem(certificate_file, "a certificate")?;
        let key: PrivateKeyDer = read_pem(key_file, "a private key")?.swap_remove(0);
        let unusable = |why: &dyn std::fmt::Display| {
            SetupError(format!("{} cannot sign: {why}", certificate_file.display()))
        };
        let key = KeyPair::try_from(&key).map_err(|error| unusable(&error))?;
        let is_the_keys = |der: &CertificateDer| {
            x509_parser::parse_x509_certificate(der).is_ok_and(|(_, parsed)| {
                *parsed.public_key().subject_public_key.data == *key.public_key_raw()
            })
        };
        let signer = certificates.iter().position(is_the_keys);
        certificates.swap(
            0,
            signer.ok_or_else(|| {
                unusable(&format_args!(
                    "it does not belong to {}",
                    key_file.display()
                ))
            })?,
        );
        match x509_parser::parse_x509_certificate(&certificates[0]) {
            Ok((_, parsed)) if !parsed.is_ca() => {
                return Err(unusable(&"it is not a CA certificate"));
            }
            Ok((_, parsed)) if !parsed.validity().is_valid() => {
                return Err(unusable(&"it has expired, or is not valid yet"));
            }
            _ => {}
        }
        let issuer = Issuer::from_ca_cert_der(&certificates[0], Signer::Read(key.into()))
            .map_err(|error| unusable(&error))?;
        Ok(Self {
            issuer,
            certificates,
            leaves: Mutex::default(),
        })
    }

    /// The signing certificate, in DER.
    pub fn certificate(&self) -> &[u8] {
        &self.certificates[0]
    }

    /// What clients must trust, in PEM.
    pub fn certificates_pem(&self) -> String {
        let config = pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF);
        let encode = |der: &CertificateDer| {
            pem::encode_config(&pem::Pem::new("CERTIFICATE", der.to_vec()), config)
        };
        self.certificates.iter().map(encode).collect()
    }

    pub fn key_pem(&self) -> Result<String, SetupError> {
        let key = self.issuer.key().to_pem();
        key.ok_or_else(|| SetupError("the authority's key cannot be encoded".into()))
    }

    /// For one handshake as `host`, in which `protocol` is chosen.
    pub(crate) fn server_config(
        &self,
        host: &Host,
        protocol: Option<&[u8]>,
    ) -> Result<Arc<ServerConfig>, Failure> {
        let mut config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_cert_resolver(self.leaf(host)?);
        config.alpn_protocols.extend(protocol.map(<[u8]>::to_vec));
        config.session_storage = Arc::new(NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
        Ok(Arc::new(config))
    }

    fn leaf(&self, host: &Host) -> Result<Arc<SingleCertAndKey>, Failure> {
        let is_fresh = |made: &SystemTime| made.elapsed().is_ok_and(|age| age < LEAF_RENEWAL);
        if let Some((leaf, _)) = self
            .leaves
            .lock()
            .get(host)
            .filter(|(_, made)| is_fresh(made))
        {
            return Ok(leaf.clone());
        }
        let leaf = Arc::new(self.issue(host)?.into());
        let mut leaves = self.leaves.lock();
        if leaves.len() >= MAX_CACHED_LEAVES {
            leaves.clear();
        }
        Ok(leaves
            .entry(host.clone())
            .insert_entry((leaf, SystemTime::now()))
            .get()
            .0
            .clone())
    }

    /// Each leaf has a key of its own, and so a serial number of its own: rcgen derives one from the other.
    fn issue(&self, host: &Host) -> Result<CertifiedKey, Failure> {
        const MAX_COMMON_NAME: usize = 64;
        let name = host.as_text();
        let mut params = dated_params(
            if name.len() <= MAX_COMMON_NAME {
                &name
            } else {
                "egressd"
            },
            LEAF_LIFETIME,
        );
        params.subject_alt_names = vec![match host {
            Host::Name(name) => SanType::DnsName(name.as_str().try_into()?),
            Host::Ip(address) => SanType::IpAddress(*address),
        }];
        params.is_ca = IsCa::ExplicitNoCa;
        params.use_authority_key_identifier_extension = true;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        // rcgen's default is P-384, whose signatures cost several times as much.
        let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
        let mut chain = vec![params.signed_by(&key, &self.issuer)?.into()];
        chain.extend(self.certificates.iter().cloned());
        Ok(CertifiedKey::from_der(chain, key.into(), &provider())?)
    }
}

fn dated_params(common_name: &str, lifetime: Duration) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params
        .distinguished_name
        .push(DnType::CommonName, common_name);
    params.not_before = (SystemTime::now() - BACKDATED).into();
    params.not_after = (SystemTime::now() + lifetime).into();
    params
}
