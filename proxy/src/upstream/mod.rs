//! The way out: resolve an allowed name once, guard each address, and dial those that pass.

mod dial;
mod dns;
mod machine;

use std::net::SocketAddr;

use egressd_policy::Host;
use tokio::net::TcpStream;
use tokio::time::Instant;

pub(crate) use dns::Resolver;
pub(crate) use machine::Machine;

use crate::rejection::Rejection;
use crate::visit::Admitted;

pub(crate) async fn connect(admitted: &Admitted) -> Result<(TcpStream, SocketAddr), Rejection> {
    let (stream, address) = resolve_and_dial(admitted)
        .await
        .map_err(|why| admitted.visit.reject(why))?;
    admitted
        .visit
        .note(|outcome| outcome.address = Some(address));
    Ok((stream, address))
}

async fn resolve_and_dial(
    Admitted { visit, permit }: &Admitted,
) -> Result<(TcpStream, SocketAddr), Rejection> {
    let (shared, network) = (visit.caller.shared(), visit.caller.network());
    let host = &permit.target().host;
    let resolved;
    let addresses = match (network.static_addresses(host), host) {
        (None, Host::Name(name)) => {
            resolved = shared.resolver.resolve(name, &shared.metrics).await?;
            &resolved
        }
        (addresses, _) => addresses.unwrap_or_default(),
    };
    let cleared = network.clear_all(permit, addresses, &shared.machine.addresses())?;
    let start = Instant::now();
    let connected = dial::first_to_answer(&cleared).await?;
    shared
        .metrics
        .connect_seconds
        .observe(start.elapsed().as_secs_f64());
    Ok(connected)
}
