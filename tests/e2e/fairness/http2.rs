//! Downloads that nobody reads, on one HTTP/2 connection.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Empty};
use hyper::body::Incoming;
use hyper::client::conn::http2::{Builder, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::runtime::Runtime;

use super::*;
use crate::kit::{self, PATIENCE, Reply};
use crate::proxy::ask;
use crate::soak::trusting;

/// One inspected connection. Its own window is so large that it never holds a stream up.
struct Client {
    runtime: Runtime,
    sender: SendRequest<Empty<Bytes>>,
}

impl Client {
    fn connect(world: &World, gateway: &Gateway, name: &str) -> Self {
        let (_, stream) = ask(gateway, head(name, &format!("CONNECT {HOST}:443"), ""));
        stream.set_nonblocking(true).unwrap();
        let mut config = Arc::unwrap_or_clone(trusting(&world.egressd(["ca"]).ok()));
        config.alpn_protocols = vec![b"h2".to_vec()];
        let runtime = Runtime::new().unwrap();
        let sender = runtime.block_on(async {
            let stream = tokio::net::TcpStream::from_std(stream).unwrap();
            let tls = tokio_rustls::TlsConnector::from(Arc::new(config));
            let stream = tls.connect(HOST.try_into().unwrap(), stream).await;
            let (sender, connection) = Builder::new(TokioExecutor::new())
                .initial_stream_window_size(64 << 10)
                .initial_connection_window_size(1 << 30)
                .handshake(TokioIo::new(stream.unwrap()))
                .await
                .unwrap();
            tokio::spawn(connection);
            sender
        });
        Self { runtime, sender }
    }

    fn get(&mut self, path: &str) -> hyper::Result<Response<Incoming>> {
        let request = Request::get(format!("https://{HOST}{path}")).body(Empty::new());
        let answer = self.sender.send_request(request.unwrap());
        self.wait(answer)
    }

    fn length(&self, response: Response<Incoming>) -> usize {
        let body = self.wait(response.into_body().collect());
        body.unwrap().to_bytes().len()
    }

    fn wait<T>(&self, work: impl Future<Output = T>) -> T {
        let limited = async { tokio::time::timeout(PATIENCE, work).await };
        self.runtime.block_on(limited).expect("it stalled")
    }
}

#[test]
fn unread_downloads_stall_no_other_stream() {
    kit::sealed(|world| {
        const UNREAD: usize = 12;
        let sent = Arc::new(AtomicUsize::new(0));
        let counter = sent.clone();
        world.origin(HOST).tls().answer(move |_| {
            let sent = counter.clone();
            Reply::stream(move |sink| {
                for _ in 0..256 {
                    sink.send([0; 16 << 10]);
                    sent.fetch_add(16 << 10, SeqCst);
                }
            })
        });
        let gateway = serve(world, "2GiB", "");
        let mut client = Client::connect(world, &gateway, "quiet");
        let mut unread: Vec<_> = (0..UNREAD).map(|_| client.get("/").unwrap()).collect();
        kit::wait_until("their windows are full", || {
            sent.load(SeqCst) >= UNREAD * 2 * MIB
        });
        let other = client.get("/").unwrap();
        assert_eq!(client.length(other), 4 * MIB);
        assert!(metric(&gateway, "memory_held_bytes") >= UNREAD * 2 * MIB);
        assert_eq!(client.length(unread.remove(0)), 4 * MIB);
    });
}

#[test]
fn unread_downloads_past_the_budget_cost_only_their_own_client() {
    kit::sealed(|world| {
        (world.origin(HOST).tls()).answer(|_| Reply::ok(vec![0; MIB / 2]));
        let gateway = serve(world, "32MiB", "");
        let mut quiet = Client::connect(world, &gateway, "quiet");
        let download = quiet.get("/").unwrap();
        let mut hoards = Vec::new();
        let is_cut_off = (0..4).any(|_| {
            let mut client = Client::connect(world, &gateway, "greedy");
            let unread: Vec<_> = (0..150).map_while(|_| client.get("/").ok()).collect();
            assert!(metric(&gateway, "memory_held_bytes") <= 32 * MIB);
            hoards.push((unread, client));
            metric(&gateway, "budget_evictions_total{resource=\"memory\"}") > 0
        });
        assert!(is_cut_off);
        assert_eq!(quiet.length(download), MIB / 2);
    });
}
