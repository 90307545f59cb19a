//! A tunnel from a sandbox to the program that runs its proxy. It leaves neither.

use std::io;
use std::os::unix::net::UnixStream;

use crate::peer::{ClientStream, Peer};
use crate::rejection::Rejection;
use crate::setup::Service;

pub const SERVICE_TARGET: &str = "egressd.invalid:1";

pub(super) fn of(peer: &Peer) -> Result<Service, Rejection> {
    let service = peer.instance.registry()?.common.setup.service.clone();
    service.ok_or_else(|| Rejection::bad_request("only a sandbox's proxy has this service"))
}

pub(super) async fn carry(service: Service, mut client: ClientStream) -> io::Result<()> {
    let (ours, theirs) = UnixStream::pair()?;
    ours.set_nonblocking(true)?;
    let mut ours = tokio::net::UnixStream::from_std(ours)?;
    service(theirs);
    tokio::io::copy_bidirectional(&mut client, &mut ours).await?;
    Ok(())
}
