//! `egressd mcp` inside a sandbox, where it has no state, no log and nobody to ask.
//!
//! It starts the server where it is, and hands both sides' streams to the egressd outside, which runs
//! the guard. Each side is a tunnel to the proxy's own host, and opens with a [`Greeting`].

mod client;
mod service;

use std::io::{self, BufRead, Read};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use client::run;
pub(crate) use service::serve;

const MAX_GREETING_BYTES: u64 = 1 << 20;

#[derive(Serialize, Deserialize)]
enum Greeting {
    Client {
        name: Option<String>,
        argv: Vec<String>,
        /// The `mcp` section of the inner policy. It can only add to the restrictions.
        rules: serde_json::Value,
    },
    /// The number that the client's side was given.
    Server(u64),
}

/// That number, or why there is none.
type Welcome = Result<u64, String>;

/// Reads one line and no further, since the stream is then handed on.
fn receive<T: DeserializeOwned>(stream: impl Read) -> io::Result<T> {
    let mut line = Vec::new();
    io::BufReader::with_capacity(1, stream.take(MAX_GREETING_BYTES))
        .read_until(b'\n', &mut line)?;
    Ok(serde_json::from_slice(&line)?)
}

fn send(mut stream: impl io::Write, message: &impl Serialize) -> io::Result<()> {
    stream.write_all((serde_json::to_string(message)? + "\n").as_bytes())
}
