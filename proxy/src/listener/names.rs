//! The sockets of a sandbox's name server.

use std::io;
use std::os::fd::AsRawFd;
use std::sync::Arc;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::records;
use crate::instance::{InstanceState, Stage};
use crate::limits;
use crate::peer::{ConnectionGuard, Peer};

const MAX_QUERY_BYTES: usize = 4096;
pub(super) const MAX_TCP_CLIENTS: usize = 32;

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
    let room = Arc::new(Semaphore::new(MAX_TCP_CLIENTS));
    while let Ok(place) = room.clone().acquire_owned().await {
        let ((stream, _), instance) = (super::accept(instance, listener).await, instance.clone());
        tokio::spawn(async move {
            answer_stream(instance, stream).await;
            drop(place);
        });
    }
}

/// A lookup that takes time is sent on to TCP, where it holds up no other and has a limit of its own.
pub(super) fn answer_datagram(instance: &InstanceState, query: &[u8]) -> Option<Vec<u8>> {
    let mut reply = instance.names.reply(query)?;
    reply.metadata.truncation = reply.queries.iter().any(records::is_passed_on);
    reply.to_vec().ok()
}

async fn answer_datagrams(instance: &InstanceState, socket: &UdpSocket) {
    let mut query = vec![0; MAX_QUERY_BYTES];
    loop {
        if let Ok((length, client)) = socket.recv_from(&mut query).await
            && let Some(answer) = answer_datagram(instance, &query[..length])
        {
            let _ = socket.send_to(&answer, client).await;
        }
    }
}

pub(super) async fn answer_stream(instance: Arc<InstanceState>, mut stream: TcpStream) {
    let answering = async {
        let source = stream.peer_addr().ok()?;
        loop {
            let mut query = vec![0; stream.read_u16().await.ok()?.into()];
            stream.read_exact(&mut query).await.ok()?;
            let mut reply = instance.names.reply(&query)?;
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
