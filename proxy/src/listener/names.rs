//! The sockets of a sandbox's name server.

use std::io;
use std::sync::Arc;

use tokio::net::{TcpListener, UdpSocket};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::instance::{InstanceState, Stage};
use crate::limits;
use crate::names::{MAX_TCP_CLIENTS, answer_datagrams, answer_stream};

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
            () = answer_datagrams(&instance.names, &datagrams) => {}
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
            let _ = timeout(limits::HANDSHAKE, answer_stream(&instance.names, stream)).await;
            drop(place);
        });
    }
}
