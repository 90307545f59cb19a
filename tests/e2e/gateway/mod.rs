//! `egressd serve` for many clients: identity, quotas, and the ways in and out.

mod grants;
mod identity;
mod issuers;
mod quotas;
mod revocation;
mod roles;
mod routes;
mod trust;

use sha2::{Digest, Sha256};

use crate::kit::{self, Gateway};
use crate::proxy::ask;

/// A new token, and its hash as a policy lists it.
fn token() -> (String, String) {
    let token = kit::random_text(32);
    let hash: String = Sha256::digest(&token)
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect();
    (token, format!("'{hash}'"))
}

/// The status that a plain request to example.com gets, with a token or without.
fn status(gateway: &Gateway, token: Option<&str>) -> String {
    let login = token.map(|token| format!("Proxy-Authorization: Bearer {token}\r\n"));
    let login = login.unwrap_or_default();
    let (head, _) = ask(
        gateway,
        format!("GET http://example.com/ HTTP/1.1\r\n{login}\r\n"),
    );
    head.split(' ').nth(1).unwrap_or_default().to_owned()
}

/// Runs `change`, and waits until the gateway has taken or refused the result.
fn reloading<T>(gateway: &Gateway, change: impl FnOnce() -> T) {
    let count = || -> f64 {
        ["applied", "refused"]
            .map(|result| gateway.metric(&format!("egressd_reloads_total{{result=\"{result}\"}}")))
            .iter()
            .flatten()
            .sum()
    };
    let before = count();
    change();
    kit::wait_until("the gateway reloads", || count() > before);
}
