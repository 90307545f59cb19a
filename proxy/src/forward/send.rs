//! Sends a request to its origin, over an idle connection if there is one.

use http::{Request, Response, request};
use hyper::body::Incoming;
use hyper::client::conn::http1;
use hyper_util::rt::TokioIo;

use super::Carried;
use super::pool::{Connection, Lease};
use crate::rejection::{Cause, Rejection};
use crate::visit::Admitted;
use crate::{limits, upstream};

pub(super) async fn send(
    admitted: &Admitted,
    head: request::Parts,
    body: Carried,
) -> Result<(Response<Incoming>, Lease), Rejection> {
    let (visit, origin) = (&admitted.visit, admitted.permit.target());
    let pool = &visit.caller.pool;
    let mut request = Request::from_parts(head, body);
    if let Some(mut connection) = pool.take(origin) {
        visit.note(|outcome| outcome.address = Some(connection.address));
        // The origin may close an idle connection just as it is used.
        let replica = replica(&request);
        match connection.sender.try_send_request(request).await {
            Ok(response) => return Ok((response, pool.lease(origin.clone(), connection))),
            Err(mut error) => {
                let retry = error
                    .take_message()
                    .or(replica.filter(|_| !error.error().is_parse()));
                request = retry.ok_or_else(|| failed(error.error()))?;
            }
        }
    }
    let mut connection = Box::pin(connect(admitted)).await?;
    let response = connection
        .sender
        .send_request(request)
        .await
        .map_err(|error| failed(&error))?;
    Ok((response, pool.lease(origin.clone(), connection)))
}

/// A second copy of a request that may safely be sent twice.
fn replica(request: &Request<Carried>) -> Option<Request<Carried>> {
    let body = request
        .body()
        .replica()
        .filter(|_| request.method().is_idempotent())?;
    let mut replica = Request::new(body);
    *replica.method_mut() = request.method().clone();
    *replica.uri_mut() = request.uri().clone();
    *replica.headers_mut() = request.headers().clone();
    Some(replica)
}

async fn connect(admitted: &Admitted) -> Result<Connection, Rejection> {
    let (stream, address) = upstream::connect(admitted).await?;
    let (sender, driver) = http1::Builder::new()
        .max_header_size(limits::HEAD_BYTES)
        .max_buf_size(limits::HTTP_BUFFER_BYTES)
        .title_case_headers(true)
        .allow_obsolete_multiline_headers_in_responses(true)
        .allow_spaces_after_header_name_in_responses(true)
        .handshake(TokioIo::new(stream))
        .await
        .map_err(|error| failed(&error))?;
    tokio::spawn(driver.with_upgrades());
    Ok(Connection { sender, address })
}

fn failed(error: &hyper::Error) -> Rejection {
    let cause = if error.is_parse() {
        Cause::BadResponse
    } else {
        Cause::Terminated
    };
    Rejection::new(
        cause,
        format_args!("the origin gave no valid response: {error}"),
    )
}
