//! Narrows who may use an instance, without replacing its policy.

use std::path::Path;

use egressd_policy::Roster;

use crate::tls::{CertificateCheck, ClientCertificate};

/// Applies while a new policy cannot come into force. A client must pass both the old policy and this.
pub struct Restriction {
    pub(super) roster: Roster,
    certificates: Option<CertificateCheck>,
}

impl Restriction {
    /// Client certificates are checked against these files as they are now. If the files cannot be read, no
    /// certificate is accepted.
    pub fn new(roster: Roster, client_ca: Option<&Path>, revocations: Option<&Path>) -> Self {
        Self {
            roster,
            certificates: client_ca.and_then(|file| CertificateCheck::read(file, revocations).ok()),
        }
    }

    pub(super) fn accepts(&self, certificate: &ClientCertificate) -> bool {
        (self.certificates.as_ref()).is_some_and(|check| check.passes(certificate))
    }
}
