//! Finds the name behind an address that egressd's own name server gave out.

use std::net::IpAddr;
use std::sync::Arc;

use egressd_policy::{ClientEvidence, Host, Target, Verdict};

use crate::flow::{Route, Via, refuse_host};
use crate::names::{AddressBook, NameKey, addresses_for};
use crate::peer::Peer;
use crate::rejection::Rejection;

/// An address from a gateway's name server, whose answer another replica may have given.
pub(crate) struct Synthetic<'p> {
    peer: &'p Peer,
    book: &'p AddressBook,
    key: NameKey,
}

impl<'p> Synthetic<'p> {
    pub(crate) fn of(peer: &'p Peer, address: IpAddr) -> Option<Self> {
        Some(Self {
            book: peer.instance.names.address_book()?,
            key: NameKey::of(peer.claim.source?, address)?,
            peer,
        })
    }

    /// Whether the address is one that `name` gets.
    pub(crate) fn stands_for(&self, name: &str) -> bool {
        let spellings = [name, &name.trim_end_matches('.').to_ascii_lowercase()];
        (spellings.iter()).any(|name| addresses_for(name).contains(&self.key.address))
    }

    /// The name, if this replica has given the address out or the policy lists it for this port.
    pub(crate) fn at_hand(&self, claim: &ClientEvidence, port: u16) -> Option<Arc<str>> {
        self.book.remembered(self.key).or_else(|| {
            let registry = self.peer.instance.registry().ok()?;
            let context = self.peer.identify(&registry, claim).ok()?;
            let is_open = |name: &&str| {
                let verdict = |host| context.decide(&Target { host, port }, None, false);
                Host::parse(name).is_ok_and(|host| !matches!(verdict(host), Verdict::Deny(_)))
            };
            let mut fitting = (context.network().listed_names())
                .filter(|name| addresses_for(name)[0] == self.key.address)
                .filter(is_open);
            let name = fitting.next()?;
            fitting.all(|other| other == name).then(|| name.into())
        })
    }

    /// The last resort. The address itself leads nowhere, so without a name it is refused.
    pub(crate) async fn stored(&self, via: Via) -> Result<Arc<str>, Rejection> {
        let found = self.book.stored(self.key).await;
        found.ok_or_else(|| {
            let why = format_args!(
                "this replica does not know which name {} stands for; look the name up again",
                self.key.address
            );
            refuse_host(self.peer, via, why)
        })
    }
}

/// For a client that looks a name up itself, and then asks the proxy for that very address.
pub(super) async fn name_behind(
    route: &Route,
    address: IpAddr,
) -> Result<Option<Arc<str>>, Rejection> {
    let Some(synthetic) = Synthetic::of(&route.peer, address) else {
        return Ok(route.peer.instance.names.spelling_of(address));
    };
    match synthetic.at_hand(&route.claim, route.target.port) {
        Some(name) => Ok(Some(name)),
        None => synthetic.stored(route.via).await.map(Some),
    }
}
