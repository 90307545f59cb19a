//! A tunnel: a connection to an allowed target, which is either inspected or relayed.

mod denied;
mod first_words;
pub(crate) mod hello;
mod inspect;
pub(crate) mod opening;
mod synthetic;
mod undecided;
mod unread;

pub(crate) use opening::{Preamble, read_host_header};
pub(crate) use synthetic::Synthetic;

pub use inspect::HUNG_UP;

use std::sync::Arc;

use egressd_policy::Host;

use crate::clients::ClientContext;
use crate::flow::{Admitted, Depth, Route, depth, refuse_host};
use crate::net::Transport;
use crate::peer::ClientStream;
use crate::rejection::Rejection;
use crate::upstream::{self, Dialled};

/// A fatal `access_denied` alert, for which TLS clients show a readable error.
pub(crate) const TLS_ACCESS_DENIED: &[u8] = &[21, 3, 3, 0, 2, 2, 49];

#[allow(clippy::large_enum_variant, reason = "the large one is the usual one")]
pub(crate) enum Tunnel {
    Open(Admitted, Dialled),
    Undecided(Route, Arc<ClientContext>),
    /// The client is to be told why, inside TLS.
    Denied(Route, Arc<ClientContext>, Rejection),
}

impl Tunnel {
    /// Decides and connects, so that the listener can tell its client how that went.
    pub(crate) async fn open(mut route: Route, spelling: &str) -> Result<Self, Rejection> {
        let looked_up = match route.target.host {
            Host::Ip(address) => Box::pin(synthetic::name_behind(&route, address)).await?,
            Host::Name(_) => None,
        };
        if let Some(name) = &looked_up {
            let refuse = |error| refuse_host(&route.peer, route.via, error);
            route.target.host = Host::parse(name).map_err(refuse)?;
        }
        let spelling = looked_up.as_deref().unwrap_or(spelling);
        if let Some(context) = undecided::context_of(&route) {
            return Ok(Self::Undecided(route, context));
        }
        let asked = route.clone();
        let opening = async {
            let admitted = route.admit(spelling, None).await?;
            let origin = upstream::connect(&admitted).await?;
            Ok(Self::Open(admitted, origin))
        };
        (opening.await).or_else(|rejection| match denied::context_of(&asked, &rejection) {
            Some(context) => Ok(Self::Denied(asked, context, rejection)),
            None => Err(rejection),
        })
    }

    /// Carries the tunnel on a small task of its own, which keeps none of the listener's state.
    pub(crate) fn carry(self, client: impl Future<Output = Option<ClientStream>> + Send + 'static) {
        let (Admitted { flow, permit }, origin) = match self {
            Self::Open(admitted, origin) => (admitted, origin),
            Self::Denied(route, context, rejection) => {
                let holder = route.peer.holder().clone();
                return holder.spawn(async move {
                    let Some(client) = client.await else { return };
                    denied::serve(route, context, rejection, client).await;
                });
            }
            Self::Undecided(route, context) => {
                let holder = route.peer.holder().clone();
                return holder.spawn(async move {
                    let Some(client) = client.await else { return };
                    undecided::serve(route, context, client).await;
                });
            }
        };
        let depth = depth(&flow.context, &permit, flow.route.via);
        let holder = flow.route.peer.holder().clone();
        if depth == Depth::Nothing {
            let (origin, descriptor): (Transport, _) = (origin.stream, origin.descriptor);
            holder.spawn(async move {
                let Some(client) = client.await else { return };
                unread::relay(&flow, client, origin, false).await;
                drop(descriptor);
            });
        } else {
            holder.spawn(async move {
                let Some(client) = client.await else { return };
                inspect::look_inside(Admitted { flow, permit }, depth, client, origin).await;
            });
        }
    }
}
