//! The test kit: a small sealed internet for each test, with a blocking API.
//!
//! ```ignore
//! #[test]
//! fn an_allowed_fetch_works() {
//!     kit::sealed_as_both(|world| {
//!         let origin = world.https("example.com");
//!         let fetch = world.sandboxed(["--allow", "example.com"], "curl -sS https://example.com/a");
//!         assert_eq!(fetch.ok(), "hello from example.com");
//!         assert_eq!(origin.only_request().target, "/a");
//!     });
//! }
//! ```
//!
//! | File | What it gives |
//! |---|---|
//! | `seal` | [`sealed`], [`sealed_as_root`], [`sealed_as_both`] |
//! | `machine` | the mounts and routes that a test finds |
//! | `hosts` | egressd as on a host that lacks something |
//! | `world` | the user, its folders and mock host addresses |
//! | `command`, `process` | running programs, with a time limit |
//! | `panics` | fails the test if any of those programs panicked, on any thread |
//! | `dns`, `ca` | the name server and the certificate authority |
//! | `origin`, `reply`, `raw` | HTTP, TLS, TCP and UDP servers that record what arrives |
//! | `window` | a terminal |
//! | `clients` | a gateway's client and its admin API, over raw sockets |
//! | `git` | a real git server |
//! | `egressd` | `run`, `serve` and the audit log |

#![allow(dead_code, unused_imports, reason = "a toolbox for tests to pick from")]

mod ca;
mod clients;
mod command;
mod dns;
mod egressd;
mod git;
mod hosts;
mod machine;
mod origin;
mod panics;
mod process;
mod raw;
mod reply;
mod seal;
mod window;
mod world;

use std::time::{Duration, Instant};

pub(crate) use ca::Ca;
pub(crate) use clients::ADMIN_TOKEN;
pub(crate) use command::Cmd;
pub(crate) use egressd::Gateway;
pub(crate) use git::http_backend;
pub(crate) use hosts::Host;
pub(crate) use machine::{DNS_ADDRESS, OWN_ADDRESS, SYSTEM_BUNDLE};
pub(crate) use origin::{Origin, Received};
pub(crate) use panics::take_panics;
pub(crate) use process::{Output, Process};
pub(crate) use raw::{TcpOrigin, UdpOrigin};
pub(crate) use reply::Reply;
pub(crate) use rustix::process::Signal;
pub(crate) use seal::{allow_more_time, sealed, sealed_as_both, sealed_as_root};
pub(crate) use window::Window;
pub(crate) use world::{User, World};

/// The longest that one command, read or wait may take. Generous, since only a failure reaches it.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

/// Polls until `condition` holds, and fails the test after [`PATIENCE`].
#[track_caller]
pub(crate) fn wait_until(what: &str, condition: impl FnMut() -> bool) {
    assert!(
        holds_within(PATIENCE, condition),
        "gave up waiting until {what}"
    );
}

/// Polls until `condition` holds, for at most `limit`.
pub(crate) fn holds_within(limit: Duration, mut condition: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !condition() {
        if start.elapsed() > limit {
            return false;
        }
        let pause = start.elapsed() / 10;
        std::thread::sleep(pause.clamp(Duration::from_millis(1), Duration::from_millis(100)));
    }
    true
}

/// Says why a test cannot run on this machine; the caller then returns. In CI it fails instead.
#[track_caller]
pub(crate) fn skip(why: &str) {
    let in_ci = std::env::var("CI").is_ok_and(|value| value == "true");
    assert!(!in_ci, "no test may be skipped in CI: {why}");
    eprintln!("{}{why}", seal::SKIPPED);
}

/// Fresh random letters and digits, for secrets that must not be committed.
pub(crate) fn random_text(length: usize) -> String {
    std::iter::repeat_with(fastrand::alphanumeric)
        .take(length)
        .collect()
}
