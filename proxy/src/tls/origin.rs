//! TLS towards origins. Their certificates are always verified: there is no way to turn that off.

use std::path::PathBuf;
use std::sync::{Arc, LazyLock, OnceLock};

use egressd_policy::Host;
use rustls::AlertDescription::{BadCertificate, HandshakeFailure};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{Resumption, WebPkiServerVerifier, verify_server_name};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::{provider, read_pem};
use crate::limits;
use crate::net::Stream;
use crate::rejection::{Cause, Rejection};
use crate::setup_error::SetupError;

/// rustls keeps eight for each host.
const SESSIONS_PER_CONTEXT: usize = 256;

/// Gives PEM text with the further roots that the user's tools trust.
pub(crate) type ReadRoots = Arc<dyn Fn() -> Vec<u8> + Send + Sync>;

/// The system's roots, the user's and the policy's. The first two take milliseconds to read, so they
/// wait until they are needed.
pub(crate) struct Roots {
    extra: Vec<CertificateDer<'static>>,
    users: Option<ReadRoots>,
    verifier: OnceLock<Option<Arc<Verifier>>>,
}

impl Roots {
    pub(crate) fn read(extra_files: &[PathBuf]) -> Result<Arc<Self>, SetupError> {
        Self::with_users(extra_files, None)
    }

    pub(crate) fn with_users(
        extra_files: &[PathBuf],
        users: Option<ReadRoots>,
    ) -> Result<Arc<Self>, SetupError> {
        let mut extra = Vec::new();
        for file in extra_files {
            for certificate in read_pem::<CertificateDer>(file, "a certificate for extra_ca")? {
                let unusable =
                    |error| SetupError(format!("{} cannot be trusted: {error}", file.display()));
                RootCertStore::empty()
                    .add(certificate.clone())
                    .map_err(unusable)?;
                extra.push(certificate);
            }
        }
        Ok(Arc::new(Self {
            extra,
            users,
            verifier: OnceLock::new(),
        }))
    }

    fn verifier(&self) -> Option<Arc<Verifier>> {
        static SYSTEM: LazyLock<Vec<CertificateDer>> =
            LazyLock::new(|| rustls_native_certs::load_native_certs().certs);
        let build = || {
            let mut store = RootCertStore::empty();
            let users = self.users.as_ref().map(|read| read()).unwrap_or_default();
            let mut listed = self.extra.clone();
            listed.extend(CertificateDer::pem_slice_iter(&users).flatten());
            store.add_parsable_certificates(SYSTEM.iter().chain(&listed).cloned());
            let chains = WebPkiServerVerifier::builder_with_provider(store.into(), provider())
                .build()
                .ok()?;
            Some(Arc::new(Verifier { chains, listed }))
        };
        self.verifier.get_or_init(build).clone()
    }
}

/// One client's TLS configuration towards origins. Its sessions are shared with no other client.
pub(crate) struct OriginTls {
    roots: Arc<Roots>,
    connector: OnceLock<Option<TlsConnector>>,
}

impl OriginTls {
    pub(crate) fn new(roots: Arc<Roots>) -> Self {
        Self {
            roots,
            connector: OnceLock::new(),
        }
    }

    pub(crate) fn trusts_just(&self, roots: &Roots) -> bool {
        self.roots.extra == roots.extra
    }

    pub(crate) async fn connect<S: Stream>(
        &self,
        stream: S,
        host: &Host,
        protocols: Vec<Vec<u8>>,
    ) -> Result<TlsStream<S>, Rejection> {
        let untrusted = |why: &dyn std::fmt::Display| {
            let remedy = "add the CA that signed it to network.extra_ca";
            Rejection::new(
                Cause::Certificate,
                format_args!("the origin's certificate is not trusted: {why}"),
            )
            .remedy(remedy)
        };
        let connector = self.connector.get_or_init(|| self.new_connector());
        let connector = connector
            .as_ref()
            .ok_or_else(|| untrusted(&"this machine has no root certificates"))?;
        let name = ServerName::try_from(host.to_string())
            .map_err(|error| Rejection::new(Cause::Tls, error))?;
        let handshake = tokio::time::timeout(
            limits::HANDSHAKE,
            connector.with_alpn(protocols).connect(name, stream),
        );
        let shaken = handshake
            .await
            .map_err(|_| Rejection::new(Cause::ConnectTimeout, "TLS with the origin timed out"))?;
        shaken.map_err(
            |error| match error.get_ref().and_then(|inner| inner.downcast_ref()) {
                // The error's own text would quote names that the origin chose.
                Some(Error::InvalidCertificate(CertificateError::NotValidForNameContext {
                    ..
                })) => Rejection::new(
                    Cause::Certificate,
                    "the origin's certificate is for another name",
                ),
                Some(Error::InvalidCertificate(why)) => untrusted(why),
                // Before TLS 1.3 there is no alert of its own for a missing certificate.
                Some(Error::AlertReceived(HandshakeFailure | BadCertificate)) => Rejection::new(
                    Cause::Tls,
                    format_args!("TLS with the origin failed: {error}"),
                )
                .remedy("if it wants a client certificate, add it to network.passthrough"),
                _ => Rejection::new(
                    Cause::Tls,
                    format_args!("TLS with the origin failed: {error}"),
                ),
            },
        )
    }

    fn new_connector(&self) -> Option<TlsConnector> {
        let builder = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .ok()?;
        let mut config = builder
            .dangerous()
            .with_custom_certificate_verifier(self.roots.verifier()?)
            .with_no_client_auth();
        config.resumption = Resumption::in_memory_sessions(SESSIONS_PER_CONTEXT);
        Some(Arc::new(config).into())
    }
}

/// The usual verification, which also takes a self-signed certificate that `extra_ca` lists.
/// `openssl req -x509` marks those as authorities, and webpki lets no authority be a server.
#[derive(Debug)]
struct Verifier {
    chains: Arc<WebPkiServerVerifier>,
    listed: Vec<CertificateDer<'static>>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer,
        intermediates: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.chains
            .verify_server_cert(leaf, intermediates, name, ocsp, now)
            .or_else(|error| {
                let is_current = || {
                    x509_parser::parse_x509_certificate(leaf)
                        .is_ok_and(|(_, parsed)| parsed.validity().is_valid())
                };
                if !self.listed.contains(leaf) || !is_current() {
                    return Err(error);
                }
                verify_server_name(&leaf.try_into()?, name)
                    .map(|()| ServerCertVerified::assertion())
            })
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.chains.verify_tls12_signature(message, leaf, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.chains.verify_tls13_signature(message, leaf, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.chains.supported_verify_schemes()
    }
}

/// TLS 1.3 says so only after the handshake, and HTTP/2 keeps no more of the alert than its name.
pub(crate) fn missing_client_certificate(
    error: &(dyn std::error::Error + 'static),
) -> Option<Rejection> {
    let mut causes = std::iter::successors(Some(error), |&error| error.source());
    let reason = "the origin wants a client certificate, which cannot pass through inspection";
    (causes.any(|cause| cause.to_string().contains("CertificateRequired")))
        .then(|| Rejection::new(Cause::Tls, reason).remedy("add the host to network.passthrough"))
}
