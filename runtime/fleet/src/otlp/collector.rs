//! Sends one export request to a collector, over HTTP or gRPC.

use std::io::Write;
use std::sync::Arc;

use bytes::Bytes;
use flate2::Compression;
use flate2::write::GzEncoder;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE, HOST, TE, USER_AGENT};
use http::{Request, Response, StatusCode};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use url::Position;

use super::{Settings, message};
use crate::{Error, endpoint};

const MAX_RESPONSE_BYTES: usize = 64 << 10;
const GRPC_HEADER_BYTES: usize = 5;

pub(super) enum Outcome {
    Taken {
        rejected: u64,
    },
    /// The collector will never take these records. Any other refusal is an error, and is tried again.
    Invalid,
}

pub(super) struct Collector {
    pub(super) settings: Settings,
    /// Taken out while in use, so that a failed or cancelled attempt drops it.
    connection: Option<Connection>,
}

enum Connection {
    Http(http1::SendRequest<Full<Bytes>>),
    Grpc(http2::SendRequest<Full<Bytes>>),
}

fn failed(cause: impl std::fmt::Display) -> Error {
    Error::Otlp(cause.to_string())
}

impl Collector {
    /// Fails if a file that the settings name cannot be used. It does not connect.
    pub(super) fn new(settings: Settings) -> Result<Self, Error> {
        let connection = None;
        let collector = Self {
            settings,
            connection,
        };
        collector.tls().map(|_| collector)
    }

    pub(super) async fn export(&mut self, message: Vec<u8>) -> Result<Outcome, Error> {
        let (request, limit) = (self.request(message)?, self.settings.timeout);
        let attempt = async {
            let mut connection = match self.connection.take() {
                Some(Connection::Http(it)) if it.is_ready() => Connection::Http(it),
                Some(Connection::Grpc(it)) if it.is_ready() => Connection::Grpc(it),
                _ => self.connect().await?,
            };
            let response = match &mut connection {
                Connection::Http(sender) => sender.send_request(request).await,
                Connection::Grpc(sender) => sender.send_request(request).await,
            };
            let outcome = self.outcome(response.map_err(failed)?).await?;
            self.connection = Some(connection);
            Ok(outcome)
        };
        let outcome = tokio::time::timeout(limit, attempt).await;
        outcome.unwrap_or_else(|_| Err(failed("no answer in time")))
    }

    fn request(&self, mut body: Vec<u8>) -> Result<Request<Full<Bytes>>, Error> {
        let settings = &self.settings;
        if settings.is_gzipped {
            let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
            body = (encoder.write_all(&body).and_then(|()| encoder.finish())).map_err(failed)?;
        }
        let (mut request, encoding) = if settings.is_grpc {
            let length = (body.len() as u32).to_be_bytes();
            body = [&[settings.is_gzipped.into()][..], &length, &body].concat();
            let request = Request::post(settings.url.as_str()).header(TE, "trailers");
            (
                request.header(CONTENT_TYPE, "application/grpc"),
                "grpc-encoding",
            )
        } else {
            let request = Request::post(&settings.url[Position::BeforePath..Position::AfterQuery])
                .header(
                    HOST,
                    &settings.url[Position::BeforeHost..Position::AfterPort],
                )
                .header(CONTENT_TYPE, "application/x-protobuf");
            (request, CONTENT_ENCODING.as_str())
        };
        if settings.is_gzipped {
            request = request.header(encoding, "gzip");
        }
        let request = request.header(USER_AGENT, concat!("egressd/", env!("CARGO_PKG_VERSION")));
        let mut request = request.body(body.into()).map_err(failed)?;
        request.headers_mut().extend(settings.headers.clone());
        Ok(request)
    }

    async fn outcome(&self, response: Response<Incoming>) -> Result<Outcome, Error> {
        let (head, body) = response.into_parts();
        let is_grpc = self.settings.is_grpc;
        match head.status {
            StatusCode::BAD_REQUEST if !is_grpc && is_protobuf(&head) => {
                return Ok(Outcome::Invalid);
            }
            status if !status.is_success() => return Err(failed(format!("it answered {status}"))),
            _ => {}
        }
        let body = Limited::new(body, MAX_RESPONSE_BYTES).collect().await;
        let body = body.map_err(failed)?;
        let status = body.trailers().unwrap_or(&head.headers).get("grpc-status");
        match status.and_then(|status| status.to_str().ok()?.parse::<u8>().ok()) {
            _ if !is_grpc => {}
            Some(0) => {}
            // INVALID_ARGUMENT
            Some(3) => return Ok(Outcome::Invalid),
            Some(code) => return Err(failed(format!("it answered gRPC status {code}"))),
            None => return Err(failed("its answer is not gRPC")),
        }
        let (body, start) = (body.to_bytes(), usize::from(is_grpc) * GRPC_HEADER_BYTES);
        let message = body.get(start..).filter(|_| is_grpc || is_protobuf(&head));
        let rejected = message.map_or(0, message::rejected);
        Ok(Outcome::Taken { rejected })
    }

    /// The files are read for each connection, so they can be renewed without a restart.
    fn tls(&self) -> Result<Option<TlsConnector>, Error> {
        let settings = &self.settings;
        if settings.url.scheme() != "https" {
            return match settings.ca.is_some() || settings.identity.is_some() {
                true => Err(failed(
                    "a certificate is named, but the endpoint is not https",
                )),
                false => Ok(None),
            };
        }
        let mut config = endpoint::tls(endpoint::roots(settings.ca.as_deref())?)?;
        if let Some((chain, key)) = &settings.identity {
            let read = || {
                let chain = CertificateDer::pem_file_iter(chain).ok()?.flatten();
                let key = PrivateKeyDer::from_pem_file(key).ok()?;
                CertifiedKey::from_der(chain.collect(), key, config.crypto_provider()).ok()
            };
            let identity =
                read().ok_or(failed("the client's certificate or key cannot be used"))?;
            config.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(identity));
        }
        config.alpn_protocols = Vec::from_iter(settings.is_grpc.then(|| b"h2".to_vec()));
        Ok(Some(Arc::new(config).into()))
    }

    #[allow(
        clippy::disallowed_methods,
        reason = "the operator chose this server, not a client"
    )]
    async fn connect(&self) -> Result<Connection, Error> {
        let url = &self.settings.url;
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let port = url.port_or_known_default().unwrap_or_default();
        let stream = TcpStream::connect((host, port)).await.map_err(failed)?;
        stream.set_nodelay(true).map_err(failed)?;
        let Some(tls) = self.tls()? else {
            return self.shake_hands(stream).await;
        };
        let name = ServerName::try_from(host.to_owned()).map_err(failed)?;
        (self.shake_hands(tls.connect(name, stream).await.map_err(failed)?)).await
    }

    /// The spawned task ends when the connection is dropped.
    async fn shake_hands(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    ) -> Result<Connection, Error> {
        let stream = TokioIo::new(stream);
        if self.settings.is_grpc {
            let shaken = http2::handshake(TokioExecutor::new(), stream).await;
            let (sender, driver) = shaken.map_err(failed)?;
            tokio::spawn(driver);
            Ok(Connection::Grpc(sender))
        } else {
            let (sender, driver) = http1::handshake(stream).await.map_err(failed)?;
            tokio::spawn(driver);
            Ok(Connection::Http(sender))
        }
    }
}

/// A collector answers in protobuf. Another server's 400, as for plain HTTP on a TLS port, is a mistake
/// in the settings, for which no event should be dropped.
fn is_protobuf(head: &http::response::Parts) -> bool {
    (head.headers.get(CONTENT_TYPE)).is_some_and(|kind| kind == "application/x-protobuf")
}
