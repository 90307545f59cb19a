//! Where a store is, and whom to trust for its certificate.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};

use crate::error::Error;

/// The most that is read of a file that holds a URL or certificates.
const MAX_FILE_BYTES: u64 = 4 << 20;

/// Its files are read at each connection, so a password or a CA can change without a restart.
#[derive(Clone)]
pub struct Endpoint {
    source: Source,
    pub(crate) ca: Option<PathBuf>,
}

#[derive(Clone)]
enum Source {
    Argument(String),
    Variable(String),
    File(PathBuf),
}

impl Endpoint {
    /// A URL from the command line, which others can see: one with a password is refused.
    pub fn from_argument(url: String) -> Self {
        Self::new(Source::Argument(url))
    }

    pub fn from_variable(url: String) -> Self {
        Self::new(Source::Variable(url))
    }

    pub fn from_file(path: PathBuf) -> Self {
        Self::new(Source::File(path))
    }

    fn new(source: Source) -> Self {
        Self { source, ca: None }
    }

    /// Trusts the certificates in this PEM file instead of the system's.
    pub fn trusting(self, ca: Option<PathBuf>) -> Self {
        Self { ca, ..self }
    }

    pub(crate) fn url(&self, store: &'static str) -> Result<String, Error> {
        let text = match &self.source {
            Source::Argument(url) | Source::Variable(url) => url.clone(),
            Source::File(path) if path.to_string_lossy().contains("://") => {
                let problem = "was given where the name of a file belongs";
                return Err(Error::Url { store, problem });
            }
            Source::File(path) => read(path)?,
        };
        let url = text.trim_start_matches('\u{feff}').trim();
        let problem = if url.contains(char::is_control) {
            "must be one line of UTF-8"
        } else if url.matches('@').count() > 1 {
            // Part of the password would be taken for a host, and be sent to a name server.
            "has more than one @; write those in a name or password as %40"
        } else {
            return Ok(url.to_owned());
        };
        Err(Error::Url { store, problem })
    }

    pub(crate) fn admit_password(&self, store: &'static str, has_one: bool) -> Result<(), Error> {
        if has_one && matches!(self.source, Source::Argument(_)) {
            let problem = "has a password, which the process list would show; \
                           give the URL in a file or a variable";
            return Err(Error::Url { store, problem });
        }
        Ok(())
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Endpoint").finish_non_exhaustive()
    }
}

fn read(path: &Path) -> Result<String, Error> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES).read_to_end(&mut bytes))
        .map_err(|cause| Error::File {
            path: path.to_owned(),
            cause,
        })?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

/// The certificates in `ca`, or else the system's.
pub(crate) fn roots(ca: Option<&Path>) -> Result<RootCertStore, Error> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(match ca {
        Some(path) => {
            let pem = read(path)?;
            CertificateDer::pem_slice_iter(pem.trim_start_matches('\u{feff}').as_bytes())
                .map_while(Result::ok)
                .collect()
        }
        None => rustls_native_certs::load_native_certs().certs,
    });
    if roots.is_empty() {
        let place = ca.map_or("the system's store".into(), Path::to_string_lossy);
        return Err(Error::NoRoots(place.into()));
    }
    Ok(roots)
}

/// Always checks the server's chain and name.
pub(crate) fn tls(roots: RootCertStore) -> Result<ClientConfig, Error> {
    let builder = ClientConfig::builder_with_provider(default_provider().into())
        .with_safe_default_protocol_versions()
        .map_err(|error| Error::System(error.to_string()))?;
    Ok(builder.with_root_certificates(roots).with_no_client_auth())
}
