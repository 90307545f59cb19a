//! Long chat histories, which an agent sends whole at each turn, with a secret in each to tokenize.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Result, ensure};
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use serde_json::json;

use super::inspect::source_text;
use crate::client::{Route, block_on};
use crate::harness::{Bench, Workload};
use crate::nginx::{HOST, SMALL_BYTES};
use crate::pki::Pki;
use crate::proxies::{Job, PROXIES, Proxy};
use crate::tls_origin;

pub(super) const WORKLOADS: &[Workload] = &[Workload {
    name: "conversation",
    run: conversation,
}];

const MESSAGE_BYTES: usize = 2000;
/// A conversation grows from the first of these numbers of messages to the second: 400 kB on average.
const MESSAGES: (usize, usize) = (165, 205);
const CONVERSATIONS: usize = 10;
/// The secret is in the first message, so the origin need look no further than this.
const SEARCHED_BYTES: usize = 4096;

/// No two messages are alike, unless a conversation repeats them.
struct Writer {
    texts: Vec<String>,
    secret: String,
    written: usize,
}

impl Writer {
    fn message(&mut self, secret: &str) -> String {
        self.written += 1;
        let (number, role) = (self.written, ["user", "assistant"][self.written % 2]);
        let text = &self.texts[number % self.texts.len()];
        format!(
            r#"{{"role":"{role}","content":[{{"type":"text","text":"{number} {secret} {text}"}}]}}"#
        )
    }

    fn conversation(&mut self, messages: usize) -> Vec<String> {
        let mut all = vec![self.message(&self.secret.clone())];
        all.extend((1..messages).map(|_| self.message("")));
        all
    }

    /// Gives the number of requests.
    async fn talk(&mut self, route: &Route, is_growing: bool, conversations: usize) -> Result<f64> {
        let io = TokioIo::new(route.open().await?.stream);
        let (mut sender, connection) = hyper::client::conn::http1::handshake(io).await?;
        tokio::spawn(connection);
        for _ in 0..conversations {
            let mut messages = self.conversation(MESSAGES.1);
            for count in MESSAGES.0..MESSAGES.1 {
                if !is_growing {
                    messages = self.conversation(count);
                }
                let body = format!(
                    r#"{{"model":"m","messages":[{}],"stream":false}}"#,
                    messages[..count].join(",")
                );
                let request = Request::post("/v1/messages").header("host", HOST);
                let request = request.header("content-type", "application/json");
                sender.ready().await?;
                let response = sender
                    .send_request(request.body(Full::<Bytes>::from(body))?)
                    .await?;
                ensure!(response.status() == 200, "not a 200: {response:?}");
                response.collect().await?;
            }
        }
        Ok((conversations * (MESSAGES.1 - MESSAGES.0)) as f64)
    }
}

fn conversation(bench: &Bench) -> Result<()> {
    let pki = &Pki::new(bench)?;
    let escaped = |text| json!(String::from_utf8_lossy(text)).to_string();
    let source = source_text(MESSAGE_BYTES * 2000)?;
    let texts = source.chunks(MESSAGE_BYTES).map(escaped);
    let tail = String::from_iter(std::iter::repeat_with(fastrand::alphanumeric).take(36));
    let mut writer = Writer {
        texts: texts.map(|it| it[1..it.len() - 1].to_owned()).collect(),
        secret: format!("ghp_{tail}"),
        written: 0,
    };
    let leaks = Arc::new(AtomicUsize::new(0));
    let counted = leaks.clone();
    let _origin = tls_origin::start(pki, move |request| {
        let (leaks, tail) = (counted.clone(), tail.clone());
        async move {
            let body = request.collect().await?.to_bytes();
            ensure!(body.ends_with(b"false}"), "the request was cut short");
            let has_secret = String::from_utf8_lossy(&body[..SEARCHED_BYTES]).contains(&tail);
            leaks.fetch_add(has_secret.into(), Relaxed);
            let reply =
                json!({"content": [{"type": "text", "text": "a".repeat(SMALL_BYTES as usize)}]});
            let response = Response::builder().header("content-type", "application/json");
            Ok(response.body(Full::<Bytes>::from(reply.to_string()))?)
        }
    })?;
    let dlp = "{requests: tokenize}";
    for (work, is_growing) in [
        (
            "Chat request of 400 kB, tokenized: a growing conversation",
            true,
        ),
        ("Chat request of 400 kB, tokenized: all-new text", false),
    ] {
        bench.compare(work, "CPU µs", PROXIES, |&proxy| {
            let running = proxy.start(bench, Job::Inspect { pki, dlp })?;
            leaks.store(0, Relaxed);
            block_on(writer.talk(&running.route, is_growing, 1))?;
            let seconds = running.cpu_per_unit(|| {
                block_on(writer.talk(&running.route, is_growing, CONVERSATIONS))
            })?;
            ensure!(
                (leaks.load(Relaxed) == 0) == (proxy == Proxy::Egressd),
                "only egressd should stop the secret"
            );
            Ok(seconds * 1e6)
        })?;
    }
    Ok(())
}
