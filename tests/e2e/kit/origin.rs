//! HTTP and HTTPS origins, on HTTP/1.1 and HTTP/2, that record every request as it arrives.

use std::net::{SocketAddr, TcpStream};
use std::sync::{Arc, LazyLock, Mutex};

use http::{HeaderMap, Request, Version};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::ServerConfig;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::runtime::Runtime;
use tokio_rustls::TlsAcceptor;

use super::{Ca, Reply, TcpOrigin, World};

/// How much of a request's body is kept; the rest is only counted.
const KEPT_BODY_BYTES: usize = 64 * 1024 * 1024;

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

/// A request, or as much of it as has arrived.
#[derive(Clone, Debug, Default)]
pub(crate) struct Received {
    pub(crate) method: String,
    /// On HTTP/1.1 the target as sent; on HTTP/2 the path and query.
    pub(crate) target: String,
    /// The Host header, or HTTP/2's `:authority`.
    pub(crate) host: String,
    pub(crate) version: Version,
    pub(crate) headers: HeaderMap,
    pub(crate) body: Vec<u8>,
    pub(crate) body_length: u64,
    pub(crate) trailers: HeaderMap,
    /// False while the body is arriving, and for good if it was cut off.
    pub(crate) complete: bool,
}

impl Received {
    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }

    pub(crate) fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    /// Whether `text` is anywhere in the target, headers, body or trailers.
    pub(crate) fn contains(&self, text: &str) -> bool {
        let head = format!("{} {:?} {:?}", self.target, self.headers, self.trailers);
        head.contains(text) || self.text().contains(text)
    }
}

/// Serves until the test ends, even when dropped.
pub(crate) struct Origin {
    pub(crate) address: SocketAddr,
    listener: TcpOrigin,
    site: Arc<Site>,
}

impl Origin {
    pub(crate) fn requests(&self) -> Vec<Received> {
        self.site.received.lock().unwrap().clone()
    }

    /// Requires that exactly one request arrived.
    #[track_caller]
    pub(crate) fn only_request(&self) -> Received {
        let mut requests = self.requests();
        let targets: Vec<_> = requests.iter().map(|request| &request.target).collect();
        assert_eq!(targets.len(), 1, "the origin received {targets:?}");
        requests.remove(0)
    }

    /// How many TCP connections were accepted.
    pub(crate) fn connections(&self) -> usize {
        self.listener.connections()
    }
}

#[must_use = "finish with start() or answer()"]
pub(crate) struct OriginBuilder<'a> {
    world: &'a World,
    host: &'a str,
    port: Option<u16>,
    ca: Option<&'a Ca>,
    protocols: &'a [&'a str],
}

impl World {
    /// Answers "hello from HOST" on port 80. `host` is a name or an address.
    pub(crate) fn http(&self, host: &str) -> Origin {
        self.origin(host).start()
    }

    /// Answers "hello from HOST" on port 443, with a trusted certificate.
    pub(crate) fn https(&self, host: &str) -> Origin {
        self.origin(host).tls().start()
    }

    /// An origin with its own port, certificate, protocols or answers.
    pub(crate) fn origin<'a>(&'a self, host: &'a str) -> OriginBuilder<'a> {
        OriginBuilder {
            world: self,
            host,
            port: None,
            ca: None,
            protocols: &["h2", "http/1.1"],
        }
    }
}

impl<'a> OriginBuilder<'a> {
    pub(crate) fn port(mut self, port: u16) -> Self {
        self.port = Some(port);
        self
    }

    pub(crate) fn tls(self) -> Self {
        let ca = &self.world.ca;
        self.tls_signed_by(ca)
    }

    pub(crate) fn tls_signed_by(mut self, ca: &'a Ca) -> Self {
        self.ca = Some(ca);
        self
    }

    /// What TLS offers by ALPN, in place of `h2` and `http/1.1`.
    pub(crate) fn protocols(mut self, protocols: &'a [&'a str]) -> Self {
        self.protocols = protocols;
        self
    }

    pub(crate) fn start(self) -> Origin {
        let greeting = format!("hello from {}", self.host);
        self.answer(move |_| Reply::ok(greeting.clone()).header("content-type", "text/plain"))
    }

    /// Starts the origin. `handler` gets each request once its body has ended, and may block.
    pub(crate) fn answer(
        self,
        handler: impl Fn(&Received) -> Reply + Send + Sync + 'static,
    ) -> Origin {
        let tls = (self.ca).map(|ca| ca.server_config(self.host, self.protocols));
        let port = self.port.unwrap_or(if tls.is_some() { 443 } else { 80 });
        let site = Arc::new(Site {
            tls,
            handler: Box::new(handler),
            received: Mutex::default(),
        });
        let served = Arc::clone(&site);
        let listener = self.world.tcp(self.host, port, move |stream| {
            RUNTIME.spawn(Arc::clone(&served).accept(stream));
        });
        Origin {
            address: listener.address,
            listener,
            site,
        }
    }
}

struct Site {
    tls: Option<Arc<ServerConfig>>,
    handler: Box<dyn Fn(&Received) -> Reply + Send + Sync>,
    received: Mutex<Vec<Received>>,
}

impl Site {
    async fn accept(self: Arc<Self>, stream: TcpStream) {
        stream.set_nonblocking(true).unwrap();
        let stream = tokio::net::TcpStream::from_std(stream).unwrap();
        let Some(config) = self.tls.clone() else {
            return self.serve(stream, false).await;
        };
        if let Ok(stream) = TlsAcceptor::from(config).accept(stream).await {
            let is_h2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
            self.serve(stream, is_h2).await;
        }
    }

    async fn serve(self: Arc<Self>, stream: impl AsyncRead + AsyncWrite + Unpin, is_h2: bool) {
        // A task of its own keeps recording when hyper drops the request's future.
        let service = service_fn(move |request| {
            let reply = tokio::spawn(Arc::clone(&self).respond(request));
            async { reply.await.unwrap().map(|reply| reply.0) }
        });
        let io = TokioIo::new(stream);
        // Tests break connections on purpose.
        let _ = if is_h2 {
            let server = http2::Builder::new(TokioExecutor::new());
            server.serve_connection(io, service).await
        } else {
            let mut server = http1::Builder::new();
            server.half_close(true).serve_connection(io, service).await
        };
    }

    async fn respond(self: Arc<Self>, request: Request<Incoming>) -> hyper::Result<Reply> {
        let (head, mut body) = request.into_parts();
        let index = self.record_head(head);
        while let Some(frame) = body.frame().await {
            let record = &mut self.received.lock().unwrap()[index];
            match frame?.into_data() {
                Ok(data) => {
                    let room = KEPT_BODY_BYTES - record.body.len();
                    record.body.extend(&data[..data.len().min(room)]);
                    record.body_length += data.len() as u64;
                }
                Err(frame) => record.trailers = frame.into_trailers().unwrap(),
            }
        }
        let request = {
            let record = &mut self.received.lock().unwrap()[index];
            record.complete = true;
            record.clone()
        };
        let reply = tokio::task::spawn_blocking(move || (self.handler)(&request)).await;
        Ok(reply.unwrap_or_else(|_| Reply::ok("the test's handler panicked").status(500)))
    }

    fn record_head(&self, head: http::request::Parts) -> usize {
        let (target, host) = if head.version == Version::HTTP_2 {
            let path = head.uri.path_and_query().map(ToString::to_string);
            let authority = head.uri.authority().map(ToString::to_string);
            (path.unwrap_or_default(), authority)
        } else {
            let host = head.headers.get("host").and_then(|host| host.to_str().ok());
            (head.uri.to_string(), host.map(str::to_owned))
        };
        let mut received = self.received.lock().unwrap();
        received.push(Received {
            method: head.method.to_string(),
            target,
            host: host.unwrap_or_default(),
            version: head.version,
            headers: head.headers,
            ..Received::default()
        });
        received.len() - 1
    }
}
