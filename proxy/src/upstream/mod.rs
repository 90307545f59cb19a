//! The way out: resolve an allowed name once, guard each address, and dial those that pass.

mod parent;

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use egressd_policy::Host;
use tokio::time::Instant;

use crate::budget::Charge;
use crate::clients::ClientContext;
use crate::flow::{Admitted, Flow};
use crate::limits;
use crate::net::{Transport, first_to_answer};
use crate::rejection::Rejection;

/// A connection that reaches an allowed target.
pub(crate) struct Dialled {
    pub(crate) stream: Transport,
    /// The target's address, unless only an upstream proxy knows it.
    pub(crate) address: Option<SocketAddr>,
    pub(crate) descriptor: Charge,
}

/// A stream, and the address that it leads to.
type Reached = (Transport, Option<SocketAddr>);

impl Dialled {
    /// Runs `dialling` once the flow's client has been granted the descriptors for it.
    pub(crate) async fn charged(
        flow: &Flow,
        dialling: impl Future<Output = Result<Reached, Rejection>>,
    ) -> Result<Self, Rejection> {
        let holder = flow.route.peer.holder();
        // Outside a tunnel, it goes to the client's pool and outlasts the client's connection.
        let holder = match flow.request().is_some() && !flow.route.is_tunnelled {
            true => holder.detached(),
            false => holder.clone(),
        };
        let mut descriptor = holder.descriptors(limits::DESCRIPTORS_A_FLOW - 1).await?;
        let (stream, address) = dialling.await?;
        descriptor.resize(1);
        Ok(Self {
            stream,
            address,
            descriptor,
        })
    }
}

pub(crate) async fn connect(admitted: &Admitted) -> Result<Dialled, Rejection> {
    let flow = &admitted.flow;
    let dialling = std::pin::pin!(async {
        match flow.context.parent_for(flow.target()) {
            Some(parent) => Box::pin(parent.tunnel(admitted)).await,
            None => connect_directly(admitted).await,
        }
    });
    let dialled = Dialled::charged(flow, dialling).await;
    let dialled = dialled.map_err(|why| flow.reject(why))?;
    flow.note(|outcome| outcome.address = dialled.address);
    Ok(dialled)
}

async fn connect_directly(Admitted { flow, permit }: &Admitted) -> Result<Reached, Rejection> {
    let (shared, network) = (flow.context.shared(), flow.context.network());
    let addresses = addresses_of(&flow.context, &permit.target().host).await?;
    let cleared = network.clear_all(permit, &addresses, &shared.machine.addresses())?;
    for &address in addresses.iter() {
        (flow.context).check_address((address, permit.target().port).into())?;
    }
    let start = Instant::now();
    let (stream, address) = first_to_answer(&cleared).await?;
    shared
        .metrics
        .connect_seconds
        .observe(start.elapsed().as_secs_f64());
    Ok((Transport::Tcp(stream), Some(address)))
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
