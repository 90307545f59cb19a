//! One policy for as long as it is in force, and the finding of a connection's caller under it.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use egressd_policy::{ClientEvidence, IdentifyError};

use crate::caller::Caller;
use crate::peer::Peer;
use crate::rejection::{Cause, Rejection};
use crate::screen::Registries;
use crate::setup::{Setup, SetupError};
use crate::site::SiteState;
use crate::tls::Roots;
use crate::upstream::Parent;

pub(crate) const UNKNOWN_CLIENT: &str = "proxy:unknown-client";

/// What all callers of one generation share.
pub(crate) struct Common {
    pub(crate) number: u64,
    pub(crate) site: Arc<SiteState>,
    pub(crate) setup: Setup,
    pub(crate) registries: Registries,
}

pub(crate) struct Generation {
    pub(crate) common: Arc<Common>,
    /// Every caller, where the policy has no clients.
    pub(crate) anyone: Arc<Caller>,
    /// Each made when its client first comes.
    clients: Vec<OnceLock<Arc<Caller>>>,
    /// What can fail is prepared at once, so that a bad policy never comes into force.
    exits: Vec<Exit>,
}

/// How a caller's traffic leaves.
#[derive(Clone)]
pub(crate) struct Exit {
    pub(crate) roots: Arc<Roots>,
    pub(crate) parent: Option<Arc<Parent>>,
}

impl Generation {
    pub(crate) fn new(site: Arc<SiteState>, setup: Setup) -> Result<Self, SetupError> {
        static NUMBER: AtomicU64 = AtomicU64::new(1);
        let network = setup.policy.network();
        let global = Exit {
            roots: Roots::read(network.extra_ca())?,
            parent: Parent::of(network)?,
        };
        let exits = setup.policy.clients().all().iter().map(|client| {
            let own = client.policy().network();
            let roots = if own.extra_ca() == network.extra_ca() {
                global.roots.clone()
            } else {
                Roots::read(own.extra_ca())?
            };
            Ok(Exit {
                roots,
                parent: Parent::of(own)?,
            })
        });
        let exits = exits.collect::<Result<Vec<_>, _>>()?;
        let number = NUMBER.fetch_add(1, Relaxed);
        let common = Arc::new(Common {
            number,
            site,
            setup,
            registries: Registries::default(),
        });
        Ok(Self {
            anyone: Arc::new(Caller::new(common.clone(), None, global)),
            clients: exits.iter().map(|_| OnceLock::new()).collect(),
            exits,
            common,
        })
    }

    pub(crate) fn identify(
        &self,
        peer: &Peer,
        claim: &ClientEvidence,
    ) -> Result<&Arc<Caller>, Rejection> {
        let restriction = self.common.site.restriction();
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
            Arc::new(Caller::new(
                self.common.clone(),
                Some(client),
                self.exits[client.position()].clone(),
            ))
        };
        Ok(self.clients[client.position()].get_or_init(new))
    }
}
