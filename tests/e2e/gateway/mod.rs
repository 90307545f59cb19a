//! `egressd serve` for many clients: identity, quotas, and the ways in and out.

mod identity;
mod quotas;
mod routes;

use sha2::{Digest, Sha256};

use crate::kit;

/// A new token, and its hash as a policy lists it.
fn token() -> (String, String) {
    let token = kit::random_text(32);
    let hash: String = Sha256::digest(&token)
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect();
    (token, format!("'{hash}'"))
}
