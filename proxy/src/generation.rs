//! One policy for as long as it is in force, and the identification of a connection's client under it.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use egressd_policy::{ClientEvidence, IdentifyError};

use crate::client_context::ClientContext;
use crate::inspection::Registries;
use crate::instance::InstanceState;
use crate::peer::Peer;
use crate::rejection::{Cause, Rejection};
use crate::setup::{Setup, SetupError};
use crate::tls::Roots;
use crate::upstream::Parent;

pub(crate) const UNKNOWN_CLIENT: &str = "proxy:unknown-client";

/// What all clients of one generation share.
pub(crate) struct Common {
    pub(crate) number: u64,
    pub(crate) instance: Arc<InstanceState>,
    pub(crate) setup: Setup,
    pub(crate) registries: Registries,
}

pub(crate) struct Generation {
    pub(crate) common: Arc<Common>,
    /// The context that all connections share if the policy has no clients.
    pub(crate) anyone: Arc<ClientContext>,
    /// One context for each client, created at its first connection.
    clients: Vec<OnceLock<Arc<ClientContext>>>,
    /// What can fail is prepared up front, so that a bad policy never comes into force.
    egresses: Vec<Egress>,
}

/// How a client's traffic leaves.
#[derive(Clone)]
pub(crate) struct Egress {
    pub(crate) roots: Arc<Roots>,
    pub(crate) parent: Option<Arc<Parent>>,
}

impl Generation {
    pub(crate) fn new(instance: Arc<InstanceState>, setup: Setup) -> Result<Self, SetupError> {
        static NUMBER: AtomicU64 = AtomicU64::new(1);
        let network = setup.policy.network();
        let global = Egress {
            roots: Roots::read(network.extra_ca())?,
            parent: Parent::of(network)?,
        };
        let egresses = setup.policy.clients().all().iter().map(|client| {
            let own = client.policy().network();
            let roots = if own.extra_ca() == network.extra_ca() {
                global.roots.clone()
            } else {
                Roots::read(own.extra_ca())?
            };
            Ok(Egress {
                roots,
                parent: Parent::of(own)?,
            })
        });
        let egresses = egresses.collect::<Result<Vec<_>, _>>()?;
        let number = NUMBER.fetch_add(1, Relaxed);
        let common = Arc::new(Common {
            number,
            instance,
            setup,
            registries: Registries::default(),
        });
        Ok(Self {
            anyone: Arc::new(ClientContext::new(common.clone(), None, global)),
            clients: egresses.iter().map(|_| OnceLock::new()).collect(),
            egresses,
            common,
        })
    }

    pub(crate) fn identify(
        &self,
        peer: &Peer,
        claim: &ClientEvidence,
    ) -> Result<&Arc<ClientContext>, Rejection> {
        let restriction = self.common.instance.restriction();
        let certificate = peer.certificate.as_ref();
        if certificate.is_some_and(|certificate| !certificate.still_holds(&self.common))
            || (restriction.as_ref()).is_some_and(|only| !only.accepts_certificate_of(peer))
        {
            let reason = "the client's certificate is no longer valid";
            return Err(Rejection::denied(UNKNOWN_CLIENT, reason));
        }
        let clients = self.common.setup.policy.clients();
        if !clients.is_present() {
            return Ok(&self.anyone);
        }
        let identified = clients
            .identify(claim)
            .and_then(|client| match restriction {
                Some(only) if !only.admits(clients, client, claim) => Err(IdentifyError::Unknown),
                _ => Ok(client),
            });
        let client = identified.map_err(|stranger| {
            let is_about_a_token = stranger == IdentifyError::WrongToken
                || clients.any_has_token()
                || clients.all().is_empty();
            let cause = if is_about_a_token && peer.knows_of_proxy {
                Cause::Unidentified
            } else {
                Cause::Denied
            };
            let denial =
                Rejection::denied(UNKNOWN_CLIENT, stranger).with(|details| details.cause = cause);
            denial.remedy("give you a token, or add you to `clients`")
        })?;
        let new = || {
            Arc::new(ClientContext::new(
                self.common.clone(),
                Some(client),
                self.egresses[client.position()].clone(),
            ))
        };
        Ok(self.clients[client.position()].get_or_init(new))
    }
}
