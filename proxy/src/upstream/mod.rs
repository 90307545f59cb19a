//! The way out: resolve an allowed name once, guard each address, and dial those that pass.

mod parent;

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use egressd_policy::Host;
use tokio::time::Instant;

use crate::clients::ClientContext;
use crate::flow::Admitted;
use crate::net::{Transport, first_to_answer};
use crate::rejection::Rejection;

/// A connection that reaches an allowed target.
pub(crate) struct Dialled {
    pub(crate) stream: Transport,
    /// The target's address, unless only an upstream proxy knows it.
    pub(crate) address: Option<SocketAddr>,
}

pub(crate) async fn connect(admitted: &Admitted) -> Result<Dialled, Rejection> {
    let flow = &admitted.flow;
    let dialled = match flow.context.parent_for(flow.target()) {
        Some(parent) => Box::pin(parent.tunnel(admitted)).await,
        None => connect_directly(admitted).await,
    };
    let dialled = dialled.map_err(|why| flow.reject(why))?;
    flow.note(|outcome| outcome.address = dialled.address);
    Ok(dialled)
}

async fn connect_directly(Admitted { flow, permit }: &Admitted) -> Result<Dialled, Rejection> {
    let (shared, network) = (flow.context.shared(), flow.context.network());
    let addresses = addresses_of(&flow.context, &permit.target().host).await?;
    let cleared = network.clear_all(permit, &addresses, &shared.machine.addresses())?;
    let start = Instant::now();
    let (stream, address) = first_to_answer(&cleared).await?;
    shared
        .metrics
        .connect_seconds
        .observe(start.elapsed().as_secs_f64());
    Ok(Dialled {
        stream: Transport::Tcp(stream),
        address: Some(address),
    })
}

async fn addresses_of(context: &ClientContext, host: &Host) -> Result<Arc<[IpAddr]>, Rejection> {
    match (context.network().static_addresses(host), host) {
        (None, Host::Name(name)) => {
            context
                .shared()
                .resolver
                .resolve(name, &context.shared().metrics)
                .await
        }
        (addresses, _) => Ok(addresses.unwrap_or_default().into()),
    }
}
