//! The run's certificates: one authority, and a certificate for the origin.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::harness::Bench;
use crate::nginx::HOST;

/// Paths of PEM files.
pub(crate) struct Pki {
    pub(crate) ca: PathBuf,
    pub(crate) ca_with_key: PathBuf,
    pub(crate) origin_with_key: PathBuf,
}

impl Pki {
    pub(crate) fn new(bench: &Bench) -> Result<Self> {
        let new_key = || KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256);
        let mut params = CertificateParams::new([])?;
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        (params.distinguished_name).push(DnType::CommonName, "Benchmark root");
        let ca = CertifiedIssuer::self_signed(params, new_key()?)?;
        let key = new_key()?;
        let mut params = CertificateParams::new([HOST.to_owned()])?;
        params.distinguished_name.push(DnType::CommonName, HOST);
        let origin = params.signed_by(&key, &ca)?;

        let folder = bench.folder("pki")?;
        let save =
            |name: &str, pem: String| fs::write(folder.join(name), pem).map(|()| folder.join(name));
        Ok(Self {
            ca: save("ca.pem", ca.pem())?,
            ca_with_key: save("ca-key.pem", ca.pem() + &ca.key().serialize_pem())?,
            origin_with_key: save("origin.pem", origin.pem() + &key.serialize_pem())?,
        })
    }

    pub(crate) fn acceptor(&self) -> Result<TlsAcceptor> {
        let certificate = CertificateDer::from_pem_file(&self.origin_with_key)?;
        let key = PrivateKeyDer::from_pem_file(&self.origin_with_key)?;
        let config = ServerConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(vec![certificate], key)?;
        Ok(Arc::new(config).into())
    }
}

/// A TLS client that trusts the one authority in the file `ca`.
pub(crate) fn connector(ca: &Path) -> Result<TlsConnector> {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(ca)?)?;
    let mut config = ClientConfig::builder_with_provider(default_provider().into())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    // Most of an agent's connections are the first of a new process.
    config.resumption = rustls::client::Resumption::disabled();
    Ok(Arc::new(config).into())
}
