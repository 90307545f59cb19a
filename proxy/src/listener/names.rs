//! The sockets of the name server, in a sandbox or a gateway.

use std::borrow::Cow;
use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsRawFd;
use std::sync::{Arc, Weak};

use egressd_policy::ClientEvidence;
use hickory_resolver::proto::op::Message;
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::{greeting, records};
use crate::instance::{InstanceState, Stage};
use crate::limits;
use crate::names::Names;
use crate::peer::{ConnectionGuard, Peer};

const MAX_QUERY_BYTES: usize = 4096;
/// The most connections that one caller may have.
pub(super) const MAX_TCP_CLIENTS: usize = 32;
/// A gateway has room for this many callers at that limit.
const TCP_CALLERS: usize = 16;

pub(crate) fn open_name_server(
    instance: &Arc<InstanceState>,
    datagrams: std::net::UdpSocket,
    streams: std::net::TcpListener,
) -> io::Result<()> {
    datagrams.set_nonblocking(true)?;
    streams.set_nonblocking(true)?;
    let (datagrams, streams) = (
        UdpSocket::from_std(datagrams)?,
        TcpListener::from_std(streams)?,
    );
    let instance = instance.clone();
    tokio::spawn(async move {
        tokio::select! {
            () = instance.reaches(Stage::Draining) => {}
            () = answer_datagrams(&instance, &datagrams) => {}
            () = answer_streams(&instance, &streams) => {}
        }
    });
    Ok(())
}

async fn answer_streams(instance: &Arc<InstanceState>, listener: &TcpListener) {
    // A sandbox is one caller, whose further connections wait their turn.
    let callers = instance.names.address_book().map_or(1, |_| TCP_CALLERS);
    let room = Arc::new(Semaphore::new(callers * MAX_TCP_CLIENTS));
    let open = Arc::new(Mutex::new(HashMap::<IpAddr, Weak<()>>::new()));
    while let Ok(place) = room.clone().acquire_owned().await {
        let (mut stream, source) = super::accept(instance, listener).await;
        let (instance, open) = (instance.clone(), open.clone());
        tokio::spawn(async move {
            let header = greeting::balanced(&instance, &mut stream, source);
            let ends = timeout(limits::HANDSHAKE, header).await.ok()?.ok()?;
            let source = ends.map_or(source, |ends| ends.source);
            let share = take_share(&mut open.lock(), source.ip())?;
            answer_stream(instance, stream, source).await;
            drop((share, place));
            Some(())
        });
    }
}

/// None if `caller` has all the connections that one may have. Each holds a clone of its share.
fn take_share(open: &mut HashMap<IpAddr, Weak<()>>, caller: IpAddr) -> Option<Arc<()>> {
    open.retain(|_, share| share.strong_count() > 0);
    let held = open.entry(caller).or_default();
    let share = held.upgrade().unwrap_or_default();
    *held = Arc::downgrade(&share);
    (Arc::strong_count(&share) <= MAX_TCP_CLIENTS).then_some(share)
}

fn reply(instance: &InstanceState, caller: IpAddr, query: &[u8]) -> Option<Message> {
    let Some(book) = instance.names.address_book() else {
        return Names::reply(query, |name| instance.names.address_of(name));
    };
    let (registry, mut claim) = (instance.registry().ok()?, ClientEvidence::default());
    claim.source = Some(caller);
    let client = registry.identify(&claim, None, false).ok();
    Names::reply(query, |name| {
        // A secret keeps its case, by which DLP knows it, and goes into no store.
        match client.as_ref().unwrap_or(&registry.anyone).redacted(name) {
            Cow::Owned(_) => book.assign(caller, name, false),
            Cow::Borrowed(_) => book.assign(caller, &name.to_ascii_lowercase(), client.is_some()),
        }
    })
}

/// A lookup that takes time is sent on to TCP, where it holds up no other and has a limit of its own.
pub(super) fn answer_datagram(
    instance: &InstanceState,
    caller: IpAddr,
    query: &[u8],
) -> Option<Vec<u8>> {
    let mut reply = reply(instance, caller, query)?;
    reply.metadata.truncation = reply.queries.iter().any(records::is_passed_on);
    reply.to_vec().ok()
}

async fn answer_datagrams(instance: &InstanceState, socket: &UdpSocket) {
    let mut query = vec![0; MAX_QUERY_BYTES];
    loop {
        if let Ok((length, client)) = socket.recv_from(&mut query).await
            && let Some(answer) = answer_datagram(instance, client.ip(), &query[..length])
        {
            let _ = socket.send_to(&answer, client).await;
        }
    }
}

pub(super) async fn answer_stream(
    instance: Arc<InstanceState>,
    mut stream: TcpStream,
    source: SocketAddr,
) {
    let answering = async {
        loop {
            let mut query = vec![0; stream.read_u16().await.ok()?.into()];
            stream.read_exact(&mut query).await.ok()?;
            let mut reply = reply(&instance, source.ip(), &query)?;
            if reply.queries.iter().any(records::is_passed_on) {
                let guard = ConnectionGuard::new(instance.clone());
                let peer = Peer::new(guard, stream.as_raw_fd(), source, None, false);
                records::fill_in(peer, &mut reply).await;
            }
            let answer = reply.to_vec().ok()?;
            let length = u16::try_from(answer.len()).ok()?.to_be_bytes();
            (stream.write_all(&[&length, &answer[..]].concat()).await).ok()?;
        }
    };
    let _: Result<Option<()>, _> = timeout(limits::HANDSHAKE, answering).await;
}
