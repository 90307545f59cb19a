//! Sends a request to its origin, over an idle connection if there is one.

use std::error::Error as _;
use std::net::SocketAddr;

use h2::Reason;
use http::header::{AUTHORIZATION, PROXY_AUTHORIZATION};
use http::{Request, Response, StatusCode, Version};
use http_body_util::Either;
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};

use super::{UpstreamPath, headers};
use crate::clients::{ClientContext, Parent};
use crate::flow::Admitted;
use crate::limits;
use crate::net::pool::{Connection, Form, Lease, Pool, Sender, SentBody};
use crate::net::{Charged, Transport};
use crate::rejection::{Cause, Rejection};
use crate::upstream::{self, Dialled};

/// Why there is no response, and the request if none of it was sent.
struct Unanswered(Rejection, Option<Box<Request<SentBody>>>);

pub(super) async fn send(
    admitted: &Admitted,
    upstream_path: &UpstreamPath,
    mut request: Request<SentBody>,
) -> Result<(Response<Incoming>, Lease), Rejection> {
    let (flow, context) = (&admitted.flow, &admitted.flow.context);
    let peer = &flow.route.peer;
    peer.ensure_waiting()?;
    if upstream_path.tunnel_pool.is_none()
        && headers::has_bound_login(request.headers(), AUTHORIZATION)
    {
        peer.bound_pool.get_or_init(Pool::default);
    }
    let own_pool = upstream_path
        .tunnel_pool
        .as_deref()
        .or(peer.bound_pool.get());
    let pool = own_pool.unwrap_or(&context.egress.pool);
    let origin = (admitted.permit.target().clone(), upstream_path.is_tls);
    let wants_http2 = request.version() == Version::HTTP_2;
    // A login may hold for one connection only, so a client's next request waits for that one.
    let waits = own_pool.is_some() && !wants_http2;
    let mut pooled = pool.take(&origin, waits, |idle| is_usable(idle, admitted));
    if let Some(Sender::Http1(sender)) = pooled.as_mut().map(|connection| &mut connection.sender)
        && waits
        && sender.ready().await.is_err()
    {
        pooled = None;
    }
    if let Some(mut connection) = pooled {
        flow.note(|outcome| outcome.address = connection.address);
        // The origin may close an idle connection just as it is used.
        let replica = replica(&request);
        match exchange(admitted, &mut connection, request).await {
            Ok(response) => return Ok((response, pool.lease(origin, connection))),
            Err(Unanswered(failure, unsent)) => {
                let retry = unsent
                    .map(|request| *request)
                    .or(replica.filter(|_| failure.cause == Cause::Terminated));
                request = retry.ok_or(failure)?;
            }
        }
    }
    if own_pool.is_none() {
        pool.yield_to(&peer.holder().budget);
    }
    let mut connection = Box::pin(connect(admitted, upstream_path, wants_http2)).await?;
    drop(
        connection
            .share()
            .map(|shared| pool.lease(origin.clone(), shared)),
    );
    let response = exchange(admitted, &mut connection, request)
        .await
        .map_err(|Unanswered(failure, _)| failure)?;
    Ok((response, pool.lease(origin, connection)))
}

/// A connection from before a reload must pass the new policy's guard, as an open tunnel must.
fn is_usable(idle: &mut Connection, Admitted { flow, permit }: &Admitted) -> bool {
    let context = &flow.context;
    let passes = |address: SocketAddr| {
        let own = context.shared().machine.addresses();
        context.network().clear(permit, address.ip(), &own).is_ok()
    };
    if idle.generation < context.common.number && idle.address.is_some_and(passes) {
        idle.generation = context.common.number;
    }
    (idle.generation, idle.egress) == (context.common.number, context.egress.number)
        && idle
            .address
            .is_none_or(|it| context.check_address(it).is_ok())
}

async fn exchange(
    admitted: &Admitted,
    connection: &mut Connection,
    mut request: Request<SentBody>,
) -> Result<Response<Incoming>, Unanswered> {
    let refuse = |failure| Unanswered(failure, None);
    headers::shape(&mut request, connection.form).map_err(refuse)?;
    let parent = (connection.form == Form::WholeUrl)
        .then(|| admitted.flow.context.parent_for(admitted.permit.target()))
        .flatten();
    if let Some(parent) = parent {
        // The upstream proxy resolves the name anew for each request, so the guard checks it again.
        Box::pin(parent.guard(admitted)).await.map_err(refuse)?;
        request.headers_mut().extend(
            parent
                .authorization
                .clone()
                .map(|value| (PROXY_AUTHORIZATION, value)),
        );
    }
    let answered = match &mut connection.sender {
        Sender::Http1(sender) => sender.try_send_request(request).await,
        Sender::Http2(sender) => sender.try_send_request(request).await,
    };
    let response = answered.map_err(|mut error| {
        Unanswered(failed(error.error()), error.take_message().map(Box::new))
    })?;
    if parent.is_some() && response.status() == StatusCode::PROXY_AUTHENTICATION_REQUIRED {
        return Err(refuse(Parent::refused(response.status().as_u16())));
    }
    Ok(response)
}

/// A second copy of a request that may safely be sent twice.
fn replica(request: &Request<SentBody>) -> Option<Request<SentBody>> {
    let body = match request.body() {
        Either::Left(whole) if request.method().is_idempotent() => Either::Left(whole.clone()),
        _ => return None,
    };
    let mut replica = Request::new(body);
    *replica.method_mut() = request.method().clone();
    *replica.version_mut() = request.version();
    *replica.uri_mut() = request.uri().clone();
    *replica.headers_mut() = request.headers().clone();
    Some(replica)
}

async fn connect(
    admitted: &Admitted,
    upstream_path: &UpstreamPath,
    wants_http2: bool,
) -> Result<Connection, Rejection> {
    let (context, target) = (&admitted.flow.context, admitted.permit.target());
    if let Some(parent) = context
        .parent_for(target)
        .filter(|parent| parent.takes_urls() && !upstream_path.is_tls && !wants_http2)
        && parent.guard(admitted).await?.is_none()
    {
        let dialling = async { Ok((parent.connect(context).await?, None)) };
        let dialled = Dialled::charged(&admitted.flow, dialling).await?;
        let connection = handshake(dialled, false, false, context).await?;
        return Ok(Connection {
            form: Form::WholeUrl,
            ..connection
        });
    }
    let mut dialled = upstream::connect(admitted).await?;
    let mut is_http2 = wants_http2;
    if upstream_path.is_tls {
        let protocols = [&b"h2"[..], b"http/1.1"]
            .into_iter()
            .skip((!wants_http2).into())
            .map(<[u8]>::to_vec);
        let stream = context
            .egress
            .tls
            .connect(dialled.stream, &target.host, protocols.collect())
            .await?;
        is_http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
        dialled.stream = Transport::Other(Box::new(stream));
    }
    handshake(dialled, upstream_path.is_tls, is_http2, context).await
}

pub(super) async fn handshake(
    origin: Dialled,
    is_tls: bool,
    is_http2: bool,
    context: &ClientContext,
) -> Result<Connection, Rejection> {
    let holder = origin.descriptor.holder.clone();
    let io = TokioIo::new(Charged {
        transport: origin.stream,
        _charges: [
            holder.memory(limits::HTTP_CONNECTION_BYTES),
            origin.descriptor,
        ],
    });
    let (sender, form) = if is_http2 {
        let (sender, driver) = http2::Builder::new(TokioExecutor::new())
            .max_header_list_size(limits::HEAD_BYTES as u32)
            .initial_stream_window_size(holder.budget.http2_window())
            .initial_connection_window_size(limits::HTTP2_WINDOW)
            .max_send_buf_size(limits::HTTP_BUFFER_BYTES)
            .handshake(io)
            .await
            .map_err(|error| failed(&error))?;
        tokio::spawn(driver);
        (
            Sender::Http2(sender),
            Form::Parts(if is_tls { "https" } else { "http" }),
        )
    } else {
        let (mut sender, driver) = http1::Builder::new()
            .max_header_size(limits::HEAD_BYTES)
            .max_buf_size(limits::HTTP_BUFFER_BYTES)
            .title_case_headers(true)
            .allow_obsolete_multiline_headers_in_responses(true)
            .allow_spaces_after_header_name_in_responses(true)
            .handshake(io)
            .await
            .map_err(|error| failed(&error))?;
        tokio::spawn(driver.with_upgrades());
        // A pool lends only what is ready.
        sender.ready().await.map_err(|error| failed(&error))?;
        (Sender::Http1(sender), Form::Path)
    };
    Ok(Connection {
        sender,
        form,
        address: origin.address,
        generation: context.common.number,
        egress: context.egress.number,
    })
}

fn failed(error: &hyper::Error) -> Rejection {
    if let Some(rejection) = crate::tls::missing_client_certificate(error) {
        return rejection;
    }
    let cause = if error.is_parse() {
        Cause::BadResponse
    } else {
        Cause::Terminated
    };
    Rejection::new(
        cause,
        format_args!("the origin gave no valid response: {error}"),
    )
    .with(|details| details.reset = invitation_to_retry(error))
}

/// Detects an HTTP/2 origin's promise that it did not process a request (RFC 9113, sections 7 and 8.7). A
/// client that gets it may retry even a POST, which it may not after a 502. A GOAWAY does not count,
/// because hyper can fail a request with one although the origin has taken that request.
fn invitation_to_retry(error: &hyper::Error) -> Option<Reason> {
    let error = error.source()?.downcast_ref::<h2::Error>()?;
    let invites =
        |code: &Reason| matches!(*code, Reason::REFUSED_STREAM | Reason::HTTP_1_1_REQUIRED);
    error
        .reason()
        .filter(|code| error.is_reset() && error.is_remote() && invites(code))
}
