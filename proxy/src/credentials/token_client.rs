//! egressd's own requests to a token endpoint that the operator named. No rule judges them, but they
//! leave as other traffic does: by the policy's static addresses, roots and upstream proxy.

use std::net::IpAddr;
use std::path::PathBuf;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use bytes::Bytes;
use egressd_policy::{EndpointUrl, Network, ProxyUrl};
use http::header::{ACCEPT, HOST, PROXY_AUTHORIZATION, USER_AGENT};
use http::{Request, Response};
use http_body_util::{BodyExt as _, Limited};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;

use crate::limits;
use crate::net::{Stream, first_to_answer};
use crate::tls::{OriginTls, Roots};

type Failure = Box<dyn std::error::Error + Send + Sync>;

/// The way to one server. It holds no connection.
#[derive(Clone, Debug)]
pub struct TokenClient {
    server: ProxyUrl,
    addresses: Option<Vec<IpAddr>>,
    parent: Option<ProxyUrl>,
    extra_ca: Vec<PathBuf>,
}

impl TokenClient {
    /// `variable` looks up `upstream_proxy.env`.
    pub fn new(
        url: &EndpointUrl,
        network: &Network,
        variable: impl Fn(&str) -> Option<String>,
    ) -> Self {
        let target = url.server().target();
        let parent = (network.upstream_proxy())
            .filter(|parent| !target.host.is_loopback() && !parent.except.contains(target));
        let parent = parent.and_then(|parent| {
            let in_variable = || ProxyUrl::parse(&variable(parent.env.as_ref()?)?);
            parent.url.clone().or_else(in_variable)
        });
        Self {
            server: url.server().clone(),
            addresses: network.static_addresses(&target.host).map(Vec::from),
            extra_ca: network.extra_ca().into(),
            parent,
        }
    }

    /// Blocks, so it is not for a thread of a runtime. `request` has a path for its URI. No redirect is
    /// followed, and an error quotes nothing of either message.
    pub fn send(&self, mut request: Request<String>) -> Result<Response<Bytes>, Failure> {
        let usual_port = if self.server.is_tls() { ":443" } else { ":80" };
        let authority = self.server.target().to_string();
        let host = authority.strip_suffix(usual_port).unwrap_or(&authority);
        let headers = request.headers_mut();
        headers.insert(HOST, host.try_into()?);
        headers.insert(USER_AGENT, "egressd".try_into()?);
        headers.insert(ACCEPT, "application/json".try_into()?);
        let asking = async {
            let (head, body) = exchange(self.connect().await?, request).await?.into_parts();
            let body = Limited::new(body, limits::ISSUED_REPLY_BYTES).collect();
            Ok(Response::from_parts(head, body.await?.to_bytes()))
        };
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let answer =
            runtime.block_on(async { tokio::time::timeout(limits::MINTING, asking).await });
        // A name lookup cannot be cut short.
        runtime.shutdown_background();
        answer.map_err(|_| "it did not answer in time")?
    }

    async fn connect(&self) -> Result<Box<dyn Stream>, Failure> {
        let tls = OriginTls::new(Roots::read(&self.extra_ca)?);
        let secure = async |stream: Box<dyn Stream>,
                            server: &ProxyUrl|
               -> Result<Box<dyn Stream>, Failure> {
            Ok(match server.is_tls() {
                true => Box::new(
                    tls.connect(stream, &server.target().host, Vec::new())
                        .await?,
                ),
                false => stream,
            })
        };
        let Some(parent) = &self.parent else {
            return secure(
                dial(&self.server, self.addresses.clone()).await?,
                &self.server,
            )
            .await;
        };
        let authority = self.server.target().to_string();
        let mut request = Request::connect(&authority).header(HOST, &authority);
        if let Some(login) = parent.expose_login() {
            let login = format!("Basic {}", BASE64_STANDARD.encode(login));
            request = request.header(PROXY_AUTHORIZATION, login);
        }
        let stream = secure(dial(parent, None).await?, parent).await?;
        let answer = exchange(stream, request.body(String::new())?).await?;
        if !answer.status().is_success() {
            return Err(format!("the upstream proxy answered {}", answer.status()).into());
        }
        let tunnel = TokioIo::new(hyper::upgrade::on(answer).await?);
        secure(Box::new(tunnel), &self.server).await
    }
}

async fn dial(server: &ProxyUrl, known: Option<Vec<IpAddr>>) -> Result<Box<dyn Stream>, Failure> {
    let addresses = match known {
        Some(known) => known,
        None => {
            let found = tokio::net::lookup_host(server.target().to_string()).await?;
            found.map(|address| address.ip()).collect()
        }
    };
    let (socket, _) = first_to_answer(&server.dial_at(&addresses)).await?;
    Ok(Box::new(socket))
}

async fn exchange(
    stream: Box<dyn Stream>,
    request: Request<String>,
) -> hyper::Result<Response<Incoming>> {
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    tokio::spawn(connection.with_upgrades());
    sender.send_request(request).await
}
