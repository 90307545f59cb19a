//! The HTTPS origin. Unlike nginx, it reads a request's whole body before it answers.

use std::convert::Infallible;

use anyhow::Result;
use bytes::Bytes;
use hyper::body::{Body, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::runtime::{Builder, Runtime};

use crate::nginx::ADDRESS;
use crate::pki::Pki;

/// Serves port 443 of the mock host, on one thread, until the result is dropped.
pub(crate) fn start<F, B>(
    pki: &Pki,
    answer: impl Fn(Request<Incoming>) -> F + Clone + Send + 'static,
) -> Result<Runtime>
where
    F: Future<Output = Result<Response<B>>> + Send,
    B: Body<Data = Bytes, Error = Infallible> + Send + 'static,
{
    let runtime = Builder::new_multi_thread()
        .worker_threads(1)
        .enable_all()
        .build()?;
    let listener = runtime.block_on(TcpListener::bind((ADDRESS, 443)))?;
    let acceptor = pki.acceptor()?;
    runtime.spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let (acceptor, service) = (acceptor.clone(), service_fn(answer.clone()));
            tokio::spawn(async move {
                stream.set_nodelay(true)?;
                let io = TokioIo::new(acceptor.accept(stream).await?);
                anyhow::Ok(http1::Builder::new().serve_connection(io, service).await?)
            });
        }
    });
    Ok(runtime)
}
