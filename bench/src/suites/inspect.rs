//! Inside TLS: egressd with scanning on, beside Squid's ssl-bump and HAProxy, which scan nothing.

use std::convert::Infallible;
use std::fs;
use std::net::SocketAddrV4;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use bytes::Bytes;
use http_body_util::channel::Channel;
use http_body_util::{BodyExt, Full};
use hyper::body::{Body, Incoming};
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;

use super::proxy::requests;
use crate::client::{self, Route, block_on};
use crate::harness::{Bench, Workload};
use crate::load::Connections;
use crate::nginx::{ADDRESS, HOST, SMALL_BYTES};
use crate::pki::{self, Pki};
use crate::proxies::{Job, PROXIES};
use crate::table::median;
use crate::tls_origin;

pub(super) const WORKLOADS: &[Workload] = &[
    Workload {
        name: "inspected",
        run: inspected,
    },
    Workload {
        name: "handshakes",
        run: handshakes,
    },
    Workload {
        name: "upload",
        run: upload,
    },
    Workload {
        name: "sse",
        run: sse,
    },
];

pub(super) const SCAN_REQUESTS: &str = "{requests: block}";
/// The costliest path for a stream: placeholders are restored in it, and it is scanned.
const SCAN_BOTH_WAYS: &str = "{requests: tokenize, responses: redact}";

const POST_BYTES: usize = 4096;
const UPLOAD_PIECE_BYTES: usize = 4 << 20;
const UPLOAD_BYTES: usize = 256 << 20;
const EVENTS: usize = 200;
const EVENT_GAP: Duration = Duration::from_millis(2);

/// An origin that reads each request, and answers with 1 KiB.
pub(super) fn small_answers(pki: &Pki) -> Result<impl Sized> {
    tls_origin::start(pki, |request| async {
        request.collect().await?;
        let small = Bytes::from_static(&[b'a'; SMALL_BYTES as usize]);
        let response = Response::builder().header("content-type", "text/plain");
        Ok(response.body(Full::new(small))?)
    })
}

pub(super) fn post_of_source(length: usize) -> Result<Vec<u8>> {
    let head = format!(
        "POST /small HTTP/1.1\r\nHost: {HOST}\r\nContent-Type: text/plain\r\n\
         Content-Length: {length}\r\n\r\n"
    );
    Ok([head.as_bytes(), &source_text(length)?].concat())
}

fn inspected(bench: &Bench) -> Result<()> {
    let pki = &Pki::new(bench)?;
    let _origin = small_answers(pki)?;
    let job = Job::Inspect {
        pki,
        dlp: SCAN_REQUESTS,
    };
    let post = post_of_source(POST_BYTES)?;
    for (work, request) in [
        ("Inspected GET, 1 KiB", client::get("/small")),
        ("Inspected POST of 4 KiB of source text", post),
    ] {
        requests(bench, work, job, &request, Connections::KeptAlive)?;
    }
    Ok(())
}

fn handshakes(bench: &Bench) -> Result<()> {
    let pki = &Pki::new(bench)?;
    let _origin = small_answers(pki)?;
    let job = Job::Inspect {
        pki,
        dlp: SCAN_REQUESTS,
    };
    let work = "New inspected connection with one GET";
    requests(
        bench,
        work,
        job,
        &client::get("/small"),
        Connections::NewEachTime,
    )
}

/// Real code that is on every machine that can build egressd: the kernel's C headers.
pub(super) fn source_text(length: usize) -> Result<Bytes> {
    let mut paths = Vec::new();
    for entry in fs::read_dir("/usr/include/linux")? {
        paths.push(entry?.path());
    }
    paths.sort();
    let files = paths.iter().filter_map(|path| fs::read(path).ok());
    let text: Vec<u8> = files.flatten().filter(u8::is_ascii).collect();
    ensure!(!text.is_empty(), "no headers in /usr/include/linux");
    Ok(text.into_iter().cycle().take(length).collect())
}

fn upload(bench: &Bench) -> Result<()> {
    let pki = &Pki::new(bench)?;
    let job = Job::Inspect {
        pki,
        dlp: SCAN_REQUESTS,
    };
    let _origin = tls_origin::start(pki, |request| async {
        let (mut body, mut count) = (request.into_body(), 0);
        while let Some(frame) = body.frame().await {
            count += frame?.data_ref().map_or(0, Bytes::len);
        }
        Ok(Response::new(Full::<Bytes>::from(count.to_string())))
    })?;
    let mut random = vec![0; UPLOAD_PIECE_BYTES];
    fastrand::Rng::with_seed(1).fill(&mut random);
    for (what, kind, piece) in [
        (
            "source text",
            "text/plain",
            source_text(UPLOAD_PIECE_BYTES)?,
        ),
        ("random bytes", "application/octet-stream", random.into()),
    ] {
        let work = format!("Inspected upload of {what}");
        bench.compare(&work, "CPU s/GB", PROXIES, |proxy| {
            let proxy = proxy.start(bench, job)?;
            proxy.cpu_per_unit(|| block_on(send_upload(&proxy.route, kind, piece.clone())))
        })?;
    }
    Ok(())
}

/// Gives the gigabytes that the origin counted.
async fn send_upload(route: &Route, kind: &str, piece: Bytes) -> Result<f64> {
    let (mut sender, body) = Channel::<Bytes>::new(1);
    tokio::spawn(async move {
        for _ in 0..UPLOAD_BYTES / UPLOAD_PIECE_BYTES {
            sender.send_data(piece.clone()).await?;
        }
        anyhow::Ok(())
    });
    let request = Request::put("/upload")
        .header("host", HOST)
        .header("content-type", kind)
        .header("content-length", UPLOAD_BYTES);
    let counted = exchange(route, request.body(body)?)
        .await?
        .collect()
        .await?;
    ensure!(
        counted.to_bytes() == UPLOAD_BYTES.to_string(),
        "the origin did not receive the whole upload"
    );
    Ok(UPLOAD_BYTES as f64 / 1e9)
}

fn sse(bench: &Bench) -> Result<()> {
    let pki = &Pki::new(bench)?;
    let direct = Route {
        first_hop: SocketAddrV4::new(ADDRESS, 443),
        connect_port: None,
        tls: Some(pki::connector(&pki.ca)?),
    };
    for (work, dlp) in [
        ("Delay added to a streamed event", "{requests: tokenize}"),
        ("The same, with `responses: redact`", SCAN_BOTH_WAYS),
    ] {
        bench.compare(work, "ms", PROXIES, |proxy| {
            let proxy = proxy.start(bench, Job::Inspect { pki, dlp })?;
            let through = event_delay(pki, &proxy.route)?;
            Ok((through - event_delay(pki, &direct)?) * 1e3)
        })?;
    }
    Ok(())
}

/// The median seconds from the origin's sending an event to the client's having all of it.
fn event_delay(pki: &Pki, route: &Route) -> Result<f64> {
    let sent = Arc::<Mutex<Vec<Instant>>>::default();
    let noted = Arc::clone(&sent);
    let _origin = tls_origin::start(pki, move |request| {
        let noted = Arc::clone(&noted);
        async move {
            request.collect().await?;
            let (mut sender, body) = Channel::<Bytes, Infallible>::new(1);
            tokio::spawn(async move {
                for number in 0..EVENTS {
                    tokio::time::sleep(EVENT_GAP).await;
                    if let Ok(mut noted) = noted.lock() {
                        noted.push(Instant::now());
                    }
                    sender.send_data(text_delta(number).into()).await?;
                }
                anyhow::Ok(())
            });
            let response = Response::builder().header("content-type", "text/event-stream");
            Ok(response.body(body)?)
        }
    })?;
    let arrived = block_on(event_arrivals(route))?;
    ensure!(arrived.len() == EVENTS, "{} events came", arrived.len());
    let sent = sent.lock().map(|sent| sent.clone()).unwrap_or_default();
    let delays = (arrived.iter().zip(sent)).map(|(arrived, sent)| (*arrived - sent).as_secs_f64());
    Ok(median(&delays.collect::<Vec<_>>()))
}

async fn event_arrivals(route: &Route) -> Result<Vec<Instant>> {
    // A secret in the prompt gives egressd a placeholder to watch for in the reply.
    let secret: String = std::iter::repeat_with(fastrand::alphanumeric)
        .take(36)
        .collect();
    let prompt = format!(r#"{{"messages":[{{"role":"user","content":"ghp_{secret}"}}]}}"#);
    let request = Request::post("/v1/messages")
        .header("host", HOST)
        .header("content-type", "application/json");
    let mut body = exchange(route, request.body(Full::<Bytes>::from(prompt))?).await?;
    let (mut arrived, mut previous) = (Vec::new(), 0);
    while let Some(frame) = body.frame().await {
        for byte in frame?.into_data().unwrap_or_default() {
            if (previous, byte) == (b'\n', b'\n') {
                arrived.push(Instant::now());
            }
            previous = byte;
        }
    }
    Ok(arrived)
}

/// An event in the shape of Anthropic's streams.
fn text_delta(number: usize) -> String {
    let words = [
        " Here", " is", " the", " change", " you", " asked", " for", ".",
    ];
    let delta = format!(
        r#"{{"type":"text_delta","text":"{}"}}"#,
        words[number % words.len()]
    );
    format!(
        "event: content_block_delta\n\
         data: {{\"type\":\"content_block_delta\",\"index\":0,\"delta\":{delta}}}\n\n"
    )
}

/// Sends one request on a new connection, and requires a 200.
async fn exchange<B>(route: &Route, request: Request<B>) -> Result<Incoming>
where
    B: Body<Data = Bytes, Error = Infallible> + Send + 'static,
{
    let io = TokioIo::new(route.open().await?.stream);
    let (mut sender, connection) = hyper::client::conn::http1::handshake(io).await?;
    tokio::spawn(connection);
    let response = sender.send_request(request).await?;
    ensure!(response.status() == 200, "not a 200: {response:?}");
    Ok(response.into_body())
}
