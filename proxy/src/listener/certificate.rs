//! Hands out the certificate that clients must trust. It is public, so no token is needed.

use egressd_policy::Target;
use http::header::{CACHE_CONTROL, CONTENT_TYPE};
use http::{HeaderValue, Method, Request, Response};
use hyper::body::Incoming;
use tokio::time::Instant;

use crate::body::ProxyBody;
use crate::forward;
use crate::limits;
use crate::peer::{ClientStream, Peer};
use crate::rejection::Rejection;

/// No name server knows a name under `.invalid`, so it hides no real host.
const HOST: &str = "egressd.invalid";
pub const CERTIFICATE_PATH: &str = "/ca.pem";

pub(super) fn is_its_host(target: &Target) -> bool {
    target.host.as_text() == HOST
}

pub(super) fn answer(
    peer: &Peer,
    request: &Request<Incoming>,
) -> Result<Response<ProxyBody>, Rejection> {
    let is_read = matches!(*request.method(), Method::GET | Method::HEAD);
    if !is_read || request.uri().path() != CERTIFICATE_PATH {
        return Err(Rejection::bad_request(format_args!(
            "this host has only the CA's certificate: GET http://{HOST}{CERTIFICATE_PATH}"
        )));
    }
    let pem = peer.instance.registry()?.common.setup.certificates_pem();
    let pem = pem.ok_or_else(|| Rejection::bad_request("this proxy has no CA at present"))?;
    let mut response = Response::new(ProxyBody::whole(pem.into()));
    let headers = response.headers_mut();
    let kind = HeaderValue::from_static("application/x-pem-file");
    headers.insert(CONTENT_TYPE, kind);
    headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    Ok(response)
}

/// For a tunnel or a redirected connection to [`HOST`].
pub(super) async fn serve(client: ClientStream) {
    let (peer, deadline) = (client.peer.clone(), Instant::now() + limits::HANDSHAKE);
    let answer = |request| std::future::ready(answer(&peer, &request));
    forward::serve_http1(client, deadline, answer).await;
}
