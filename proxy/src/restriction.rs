//! Narrows who may use an instance, without replacing its policy.

use std::path::Path;

use egressd_policy::{Client, ClientEvidence, Clients, Roster};

use crate::peer::Peer;
use crate::tls::CertificateCheck;

/// Applies while a new policy cannot come into force. A client must pass both the old policy and this.
pub struct Restriction {
    roster: Roster,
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

    pub fn roster(&self) -> &Roster {
        &self.roster
    }

    pub(crate) fn admits(
        &self,
        in_force: &Clients,
        client: &Client,
        claim: &ClientEvidence,
    ) -> bool {
        self.roster.admits(in_force, client, claim)
    }

    pub(crate) fn accepts_certificate_of(&self, peer: &Peer) -> bool {
        peer.certificate.as_ref().is_none_or(|certificate| {
            (self.certificates.as_ref()).is_some_and(|check| check.passes(certificate))
        })
    }
}
