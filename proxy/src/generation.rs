//! One policy for as long as it is in force, and the finding of a connection's caller under it.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use egressd_policy::Claim;

use crate::caller::Caller;
use crate::peer::Peer;
use crate::rejection::{Cause, Rejection};
use crate::screen::Registries;
use crate::setup::{Setup, SetupError};
use crate::site::SiteState;
use crate::tls::Roots;
use crate::upstream::Parent;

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

    pub(crate) fn identify(&self, peer: &Peer, claim: &Claim) -> Result<&Arc<Caller>, Rejection> {
        if let Some(certificate) = &peer.certificate {
            certificate.still_holds(&self.common)?;
        }
        let clients = self.common.setup.policy.clients();
        if clients.all().is_empty() {
            return Ok(&self.anyone);
        }
        let client = clients.identify(claim).map_err(|stranger| {
            let cause = if clients.any_has_token() && peer.knows_of_proxy {
                Cause::Unidentified
            } else {
                Cause::Denied
            };
            let denial = Rejection::denied("proxy:unknown-client", stranger)
                .with(|details| details.cause = cause);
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
