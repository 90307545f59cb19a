//! An origin that reads each body to its end. It speaks HTTP/1.1, and HTTP/2 on one port.

use anyhow::Result;
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::TcpListener;
use tokio::runtime::{Builder, Runtime};

use crate::nginx::{ADDRESS, SMALL_BYTES};

pub(super) const HTTP2_PORT: u16 = 8080;
/// Where the abusers' many hosts are.
pub(super) const CROWDED_PORT: u16 = 8081;
static CONTENT: [u8; 4 << 20] = [0; _];

/// Serves on one thread until the result is dropped.
pub(super) fn start(ports: &[u16]) -> Result<Runtime> {
    let mut runtime = Builder::new_multi_thread();
    let runtime = runtime.worker_threads(1).enable_all().build()?;
    for &port in ports {
        let listener = runtime.block_on(TcpListener::bind((ADDRESS, port)))?;
        runtime.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(async move {
                    stream.set_nodelay(true)?;
                    let (io, service) = (TokioIo::new(stream), service_fn(answer));
                    if port == HTTP2_PORT {
                        let mut server = http2::Builder::new(TokioExecutor::new());
                        server.max_concurrent_streams(None);
                        server.serve_connection(io, service).await?;
                    } else {
                        http1::Builder::new().serve_connection(io, service).await?;
                    }
                    anyhow::Ok(())
                });
            }
        });
    }
    Ok(runtime)
}

async fn answer(request: Request<Incoming>) -> Result<Response<Full<Bytes>>> {
    let length = match request.uri().path() {
        "/large" => CONTENT.len(),
        _ => SMALL_BYTES as usize,
    };
    request.collect().await?;
    Ok(Response::new(Bytes::from_static(&CONTENT[..length]).into()))
}
