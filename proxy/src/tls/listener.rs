//! TLS on the proxy's own port, where a client may prove who it is with a certificate.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use rustls::pki_types::{CertificateDer, CertificateRevocationListDer, PrivateKeyDer, UnixTime};
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};
use rustls::{RootCertStore, ServerConfig};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use x509_parser::extensions::GeneralName;

use super::{failure, provider, read_pem};
use crate::net::Stream;
use crate::setup_error::SetupError;

pub struct ListenerTls {
    acceptor: TlsAcceptor,
    clients: CertificateCheck,
}

/// The clients' CA and its revocation lists.
pub(crate) struct CertificateCheck(Arc<dyn ClientCertVerifier>);

impl CertificateCheck {
    pub(crate) fn read(authorities: &Path, revocations: Option<&Path>) -> Result<Self, SetupError> {
        let mut roots = RootCertStore::empty();
        for authority in read_pem(authorities, "the clients' CA")? {
            roots
                .add(authority)
                .map_err(failure("the clients' CA cannot be used"))?;
        }
        let lists: Option<Vec<CertificateRevocationListDer>> = revocations
            .map(|file| read_pem(file, "a revocation list"))
            .transpose()?;
        WebPkiClientVerifier::builder_with_provider(roots.into(), provider())
            .with_crls(lists.unwrap_or_default())
            .only_check_end_entity_revocation()
            .allow_unauthenticated()
            .build()
            .map(Self)
            .map_err(|error| SetupError(format!("client certificates cannot be checked: {error}")))
    }

    pub(crate) fn passes(&self, certificate: &ClientCertificate) -> bool {
        let (own, issuers) = (&certificate.chain[0], &certificate.chain[1..]);
        (self.0.verify_client_cert(own, issuers, UnixTime::now())).is_ok()
    }
}

/// The verified certificate of a connected client.
pub(crate) struct ClientCertificate {
    chain: Vec<CertificateDer<'static>>,
    /// The last generation under which it was verified.
    verified_under: AtomicU64,
}

impl ListenerTls {
    /// With a `client_ca`, clients may present certificates that it signed. With `revocations`
    /// too, a certificate must be covered by one of those lists, and not be on it.
    pub fn read(
        certificate: &Path,
        key: &Path,
        client_ca: Option<&Path>,
        revocations: Option<&Path>,
    ) -> Result<Self, SetupError> {
        let clients = match client_ca {
            Some(authorities) => CertificateCheck::read(authorities, revocations)?.0,
            None => WebPkiClientVerifier::no_client_auth(),
        };
        let key: PrivateKeyDer = read_pem(key, "a private key")?.swap_remove(0);
        let chain = read_pem(certificate, "a certificate")?;
        let mut config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .and_then(|builder| {
                builder
                    .with_client_cert_verifier(clients.clone())
                    .with_single_cert(chain, key)
            })
            .map_err(failure("the listener's certificate and key cannot be used"))?;
        // A resumed session would skip the check of the client's certificate.
        config.session_storage = Arc::new(NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
        Ok(Self {
            acceptor: Arc::new(config).into(),
            clients: CertificateCheck(clients),
        })
    }

    pub(crate) async fn accept<S: Stream>(
        &self,
        stream: S,
    ) -> io::Result<(TlsStream<S>, Option<ClientCertificate>)> {
        let stream = self.acceptor.accept(stream).await?;
        let chain = stream
            .get_ref()
            .1
            .peer_certificates()
            .filter(|chain| !chain.is_empty());
        let certificate = chain.map(|chain| ClientCertificate {
            chain: chain.to_vec(),
            verified_under: AtomicU64::new(0),
        });
        Ok((stream, certificate))
    }
}

impl ClientCertificate {
    /// Its URI and DNS names, and then its common names.
    pub(crate) fn names(&self) -> Arc<[String]> {
        let Ok((_, parsed)) = x509_parser::parse_x509_certificate(&self.chain[0]) else {
            return Arc::default();
        };
        let alternatives = parsed.subject_alternative_name().ok().flatten();
        let alternatives = alternatives
            .iter()
            .flat_map(|extension| &extension.value.general_names)
            .filter_map(|name| match name {
                GeneralName::URI(name) | GeneralName::DNSName(name) => Some(*name),
                _ => None,
            });
        let common = parsed
            .subject()
            .iter_common_name()
            .filter_map(|name| name.as_str().ok());
        alternatives.chain(common).map(str::to_owned).collect()
    }

    /// Verifies it again after a reload, which may have brought a new revocation list.
    pub(crate) fn still_holds(&self, generation: u64, tls: Option<&ListenerTls>) -> bool {
        if self.verified_under.load(Relaxed) != generation {
            if !tls.is_some_and(|tls| tls.clients.passes(self)) {
                return false;
            }
            self.verified_under.store(generation, Relaxed);
        }
        true
    }
}
