//! TLS on all three sides: signing for inspected hosts, verifying origins, and the proxy's own port.

mod authority;
mod listener;
mod origin;
mod signer;

use std::path::Path;
use std::sync::{Arc, LazyLock};

use rustls::CipherSuite;
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::pem::PemObject;

pub use authority::Authority;
pub use listener::ListenerTls;
pub(crate) use listener::{CertificateCheck, ClientCertificate};
pub(crate) use origin::{OriginTls, ReadRoots, Roots, missing_client_certificate};

use crate::setup_error::SetupError;

/// Always passed explicitly, since rustls panics if it has to choose among several providers.
pub(crate) fn provider() -> Arc<CryptoProvider> {
    static PROVIDER: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| {
        let mut provider = aws_lc_rs::default_provider();
        // AES-128 goes first, as in browsers. It is a quarter cheaper than AES-256.
        provider
            .cipher_suites
            .sort_by_key(|suite| suite.suite() != CipherSuite::TLS13_AES_128_GCM_SHA256);
        Arc::new(provider)
    });
    PROVIDER.clone()
}

/// Every PEM block of one type in a file, of which there must be at least one.
fn read_pem<T: PemObject>(path: &Path, what: &str) -> Result<Vec<T>, SetupError> {
    const MAX_BYTES: u64 = 16 << 20;
    let failed = |why: &dyn std::fmt::Display| {
        SetupError(format!("cannot read {what} from {}: {why}", path.display()))
    };
    let mut content = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| {
            std::io::Read::read_to_end(&mut std::io::Read::take(file, MAX_BYTES), &mut content)
        })
        .map_err(|error| failed(&error))?;
    let content = content.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(&content);
    // The parser's own errors quote lines, which may be those of a key.
    let blocks = T::pem_slice_iter(content)
        .collect::<Result<Vec<_>, _>>()
        .map_err(|_| failed(&"its PEM is damaged"))?;
    if blocks.is_empty() {
        return Err(failed(
            &"it holds none; it must be unencrypted PEM, saved as ASCII or UTF-8",
        ));
    }
    Ok(blocks)
}

fn failure(what: &str) -> impl Fn(rustls::Error) -> SetupError {
    move |error| SetupError(format!("{what}: {error}"))
}

/// Fails if a file of `network.extra_ca` could not be used.
pub fn check_extra_ca(file: &Path) -> Result<(), SetupError> {
    Roots::read(&[file.to_owned()]).map(drop)
}
