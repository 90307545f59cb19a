//! Looking inside a tunnel: its TLS ends here, and each HTTP request in it is decided by itself.

use std::collections::HashSet;
use std::time::Duration;

use egressd_policy::Host;
use parking_lot::Mutex;
use rustls::AlertDescription::{CloseNotify, UserCanceled};
use tokio::time::{Instant, timeout};
use tokio_rustls::TlsAcceptor;

use super::first_words::first_words;
use super::hello::Hello;
use super::{Preamble, TLS_ACCESS_DENIED, unread};
use crate::flow::{Admitted, Depth, Flow, may_relay_unread};
use crate::forward;
use crate::limits;
use crate::net::{Transport, read_ahead};
use crate::peer::ClientStream;
use crate::rejection::{Cause, Rejection};
use crate::relay::copy_both;
use crate::upstream::Dialled;

/// In the reason of a failure that is put down to the certificate only because the client left. A
/// spare connection of a browser looks the same, and so does a program that dies of something else.
pub const HUNG_UP: &str = "it hung up";
/// Some clients check a certificate only after the handshake, and hang up at once if it fails.
const PROMPT_HANG_UP: Duration = Duration::from_secs(1);

/// Past this many, a spare connection may be taken for distrust again.
const MAX_TRUSTED: usize = 1024;

/// The hosts whose certificate a client has accepted. A prompt hang-up there is a spare connection.
#[derive(Default)]
struct Trusted(Mutex<HashSet<Host>>);

impl Trusted {
    fn note(&self, host: &Host) {
        let mut hosts = self.0.lock();
        if hosts.len() < MAX_TRUSTED && !hosts.contains(host) {
            hosts.insert(host.clone());
        }
    }

    fn has(&self, host: &Host) -> bool {
        self.0.lock().contains(host)
    }
}

pub(super) async fn look_inside(
    admitted: Admitted,
    depth: Depth,
    mut client: ClientStream,
    mut origin: Dialled,
) {
    let flow = &admitted.flow;
    let opening = tokio::select! {
        opening = first_words(&admitted, &mut client, &mut origin.stream) => opening,
        _ = flow.must_end() => return,
    };
    match opening {
        Ok(Preamble::Tls(hello)) if depth == Depth::TlsToo => {
            Box::pin(end_tls(admitted, hello, client, origin)).await
        }
        Ok(opening @ (Preamble::Http1 | Preamble::Http2)) => {
            let is_http2 = opening == Preamble::Http2;

            Box::pin(forward::serve_tunnel(
                admitted.flow,
                client,
                false,
                is_http2,
                Some(origin),
            ))
            .await;
        }
        other => match other.and_then(|_| may_relay_unread(&flow.context, &admitted.permit, false))
        {
            Ok(()) => {
                let scans = depth == Depth::TlsToo && flow.context.scans_requests();
                unread::relay(flow, client, origin.stream, scans).await;
            }
            // A spare connection, closed before anything was sent.
            Err(_) if client.ahead.is_empty() && has_hung_up(&mut client) => {}
            Err(denial) => _ = flow.reject(denial),
        },
    }
}

/// The origin is asked first, with the client's own protocols, so that both sides agree on one.
async fn end_tls(admitted: Admitted, hello: Hello, mut client: ClientStream, origin: Dialled) {
    let flow = &admitted.flow;
    flow.note(|outcome| outcome.inspected = Some(true));
    let name = match certified_name(flow, &hello) {
        Ok(name) => name,
        Err(denial) => {
            flow.reject(denial);
            return client.dismiss(TLS_ACCESS_DENIED).await;
        }
    };
    let secured = flow
        .context
        .egress
        .tls
        .connect(origin.stream, &name, hello.protocols.clone())
        .await;
    let protocol = secured
        .as_ref()
        .ok()
        .and_then(|stream| stream.get_ref().1.alpn_protocol().map(<[u8]>::to_vec));
    // A client is let in even if the origin failed, so that its request gets an answer that says why.
    let offers_only_http2 = hello.protocols.iter().any(|name| name == b"h2")
        && !hello.protocols.iter().any(|name| name == b"http/1.1");
    let protocol =
        protocol.or_else(|| (secured.is_err() && offers_only_http2).then(|| b"h2".to_vec()));
    let mut client = match accept(flow, client, &name, protocol.as_deref()).await {
        Ok(client) => client,
        Err(failure) => return drop(flow.reject(failure)),
    };
    let is_http2 = protocol.as_deref() == Some(b"h2");
    let mut origin = match secured {
        Ok(stream) => Dialled {
            stream: Transport::Other(Box::new(stream)),
            ..origin
        },
        Err(failure) => {
            flow.reject(failure);
            return forward::serve_tunnel(admitted.flow, client, true, is_http2, None).await;
        }
    };
    let is_http = is_http2 || protocol.as_deref() == Some(b"http/1.1");
    let accepted = Instant::now();
    let opening = tokio::select! {
        opening = first_words(&admitted, &mut client, &mut origin.stream), if !is_http2 => opening,
        () = async {}, if is_http2 => Ok(Preamble::Http2),
        _ = flow.must_end() => return,
    };
    match opening.map(|opening| {
        if is_http && opening != Preamble::Http2 && !client.ahead.is_empty() {
            Preamble::Http1
        } else {
            opening
        }
    }) {
        Ok(opening @ (Preamble::Http1 | Preamble::Http2)) => {
            let is_http2 = opening == Preamble::Http2;

            flow.context.state.get::<Trusted>().note(&name);
            forward::serve_tunnel(admitted.flow, client, true, is_http2, Some(origin)).await;
        }
        // The origin has failed after all, before the client's request came.
        Err(failure) if failure.cause == Cause::Tls && client.ahead.is_empty() => {
            flow.reject(failure);
            forward::serve_tunnel(admitted.flow, client, true, false, None).await;
        }
        _ if client.ahead.is_empty()
            && accepted.elapsed() < PROMPT_HANG_UP
            && has_hung_up(&mut client)
            && !flow.context.state.get::<Trusted>().has(&name) =>
        {
            flow.reject(rejected_us(
                flow,
                &format_args!("{HUNG_UP} right after the handshake"),
            ));
        }
        // The origin has closed a connection that the client never used.
        _ if is_http => {}
        _ => relay_decrypted(&admitted, client, origin.stream).await,
    }
}

fn has_hung_up(client: &mut ClientStream) -> bool {
    use futures_util::FutureExt;
    matches!(
        read_ahead(&mut client.inner, &mut client.ahead).now_or_never(),
        Some(Ok(0) | Err(_))
    )
}

async fn relay_decrypted(
    Admitted { flow, permit }: &Admitted,
    mut client: ClientStream,
    origin: Transport,
) {
    if client.ahead.is_empty() && has_hung_up(&mut client) {
        // Nothing was sent, as when a browser's spare connection is closed.
        return;
    }
    flow.note(|outcome| outcome.inspected = Some(false));
    if let Err(denial) = may_relay_unread(&flow.context, permit, true) {
        return drop(flow.reject(denial));
    }
    tokio::select! {
        () = copy_both(client, origin, flow) => {}
        _ = flow.must_end() => {}
    }
}

/// The host to certify: the tunnel's, with which the server name must agree.
fn certified_name(flow: &Flow, hello: &Hello) -> Result<Host, Rejection> {
    let target = &flow.target().host;
    let Some(spelling) = &hello.server_name else {
        return Ok(target.clone());
    };
    Host::parse(spelling)
        .ok()
        .filter(|name| name.is_same_as(target))
        .ok_or_else(|| {
            let name = flow.context.redacted(spelling).escape_default().to_string();
            Rejection::denied(
                "proxy:server-name",
                format_args!("its TLS server name, {name}, is not the tunnel's host"),
            )
        })
}

async fn accept(
    flow: &Flow,
    client: ClientStream,
    name: &Host,
    protocol: Option<&[u8]>,
) -> Result<ClientStream, Rejection> {
    let cannot_sign = |why: &dyn std::fmt::Display| {
        Rejection::new(
            Cause::Tls,
            format_args!("no certificate can be made for it: {why}"),
        )
    };
    let authority = flow
        .context
        .setup()
        .authority
        .as_ref()
        .ok_or_else(|| cannot_sign(&"there is no authority"))?;
    let config = authority
        .server_config(name, protocol)
        .map_err(|error| cannot_sign(&error))?;
    let peer = client.peer.clone();
    match timeout(limits::HANDSHAKE, TlsAcceptor::from(config).accept(client)).await {
        Ok(Ok(stream)) => Ok(ClientStream::new(Transport::Other(Box::new(stream)), peer)),
        Ok(Err(error)) => Err(
            match error.get_ref().and_then(|inner| inner.downcast_ref()) {
                None | Some(rustls::Error::AlertReceived(CloseNotify | UserCanceled)) => {
                    rejected_us(flow, &format_args!("{HUNG_UP} during the handshake"))
                }
                Some(_) => rejected_us(flow, &error),
            },
        ),
        Err(_) => Err(Rejection::new(
            Cause::SlowRequest,
            "the client's TLS handshake timed out",
        )),
    }
}

fn rejected_us(flow: &Flow, how: &dyn std::fmt::Display) -> Rejection {
    let reason = format!("the client seems not to trust egressd's certificate ({how})");
    // A sandbox already has the variables that `egressd env` prints.
    let how_to = match flow.context.setup().is_gateway {
        true => ", with the variables that `egressd env` prints",
        false => "",
    };
    let remedy = format!(
        "make the client trust egressd's CA{how_to}. If it pins a certificate, add {} to network.passthrough",
        flow.shown_host()
    );
    Rejection::new(Cause::Distrusted, reason).remedy(remedy)
}
