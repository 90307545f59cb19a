//! The abusive clients. Each starts with the measurement, and fails unless its abuse reached the gateway.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Result, ensure};
use bytes::Bytes;
use http_body_util::Empty;
use hyper::Request;
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::AsyncWriteExt;
use tokio::task::JoinSet;

use super::origin::{CROWDED_PORT, HTTP2_PORT};
use super::{CLIENTS, GZIP, HOSTS, begin_post, head, output_of, post, route};
use crate::client::block_on;
use crate::harness::Bench;
use crate::nginx::{HOST, SMALL_BYTES};
use crate::proxies::metric;

/// It goes on until the flag is set.
pub(super) type Abuse = Box<dyn Fn(&AtomicBool) -> Result<()> + Sync>;

async fn until(is_over: &AtomicBool) {
    while !is_over.load(Relaxed) {
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

/// Sends `start` on each of `count` connections, and then nothing. `series` must then show `least`.
fn unfinished(count: usize, start: Vec<u8>, series: &'static str, least: u64) -> Abuse {
    Box::new(move |is_over| {
        block_on(async {
            let mut connections = Vec::new();
            for _ in 0..count {
                let mut connection = route().open().await?;
                connection.stream.write_all(&start).await?;
                connections.push(connection);
            }
            until(is_over).await;
            ensure!(metric(series)? >= least, "{series} is under {least}");
            Ok(())
        })
    })
}

fn unfinished_uploads(start: &[u8]) -> Abuse {
    let chunk = [format!("{:x}\r\n", start.len()).as_bytes(), start, b"\r\n"].concat();
    let start = begin_post("greedy", "Transfer-Encoding: chunked\r\n", &chunk);
    unfinished(40, start, "egressd_unpacking_waiting", 30)
}

pub(super) fn zstd(bench: &Bench) -> Result<Abuse> {
    let script = "head -c 120M /dev/zero | zstd --long=25 | head -c -8";
    Ok(unfinished_uploads(&output_of(bench, script)?))
}

/// One blob that is said to have 16 MiB, of which 15 come. gzip's own header makes way for zlib's.
pub(super) fn packs(bench: &Bench) -> Result<Abuse> {
    let blob = output_of(bench, "head -c 15M /dev/zero | gzip -n | head -c -12")?;
    let header = b"PACK\0\0\0\x02\0\0\0\x01\xb0\x80\x80\x40\x78\x9c";
    Ok(unfinished_uploads(&[header, &blob[10..]].concat()))
}

pub(super) fn declared() -> Abuse {
    let start = begin_post("greedy", &format!("Content-Length: {}\r\n", 4 << 20), b"{");
    unfinished(64, start, "egressd_open_connections", 64)
}

/// Runs each list of requests round and round, on a connection of its own.
fn looping(lists: Vec<Vec<Vec<u8>>>) -> Abuse {
    Box::new(move |is_over| {
        block_on(async {
            let mut loops = JoinSet::new();
            for requests in lists.clone() {
                loops.spawn(async move {
                    let mut connection = route().open().await?;
                    for request in requests.iter().cycle().take(1_000_000) {
                        connection.fetch(request, SMALL_BYTES).await?;
                    }
                    anyhow::Ok(())
                });
            }
            until(is_over).await;
            loops.try_join_next().map_or(Ok(()), |ended| ended?)
        })
    })
}

pub(super) fn hosts() -> Abuse {
    let visits = |client: &&str| {
        let visit = |number| {
            head(
                client,
                &format!("GET http://h{number}.example.com:{CROWDED_PORT}/"),
                "",
            )
        };
        (0..HOSTS).map(visit).collect()
    };
    looping(CLIENTS[1..].iter().map(visits).collect())
}

pub(super) fn zeros(bench: &Bench) -> Result<Abuse> {
    let bomb = output_of(bench, "head -c 100M /dev/zero | gzip")?;
    Ok(looping(vec![vec![post("greedy", GZIP, &bomb)]; 16]))
}

pub(super) fn unread() -> Abuse {
    Box::new(|is_over| {
        block_on(async {
            let mut connection = route().open().await?;
            let target = format!("{HOST}:{HTTP2_PORT}");
            (connection.ask(&head("greedy", &format!("CONNECT {target}"), ""))).await?;
            let (mut sender, driver) = http2::Builder::new(TokioExecutor::new())
                .initial_stream_window_size(16 << 10)
                .handshake(TokioIo::new(connection.stream))
                .await?;
            tokio::spawn(driver);
            let mut downloads = Vec::new();
            for _ in 0..256 {
                let request = Request::get(format!("http://{target}/large"));
                let response = sender.send_request(request.body(Empty::<Bytes>::new())?);
                downloads.push(response.await?);
            }
            until(is_over).await;
            let held = metric("egressd_memory_largest_client_bytes")?;
            ensure!(held >= 64 << 20, "the downloads hold only {held} bytes");
            Ok(())
        })
    })
}
