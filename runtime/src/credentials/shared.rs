//! The values that this process's gateways hold. Clients, roles, sessions and each reload find a
//! source's value here, so it has one refresher, and an unchanged command is not run again.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Weak};

use anyhow::Result;
use egressd_policy::Credential;
use egressd_proxy::LiveValue;
use parking_lot::Mutex;
use prometheus::core::Collector as _;
use prometheus::{IntCounterVec, IntGaugeVec, Opts, TextEncoder};

use super::source::Source;
use super::{Fetched, refresh};

/// It keeps no value alive.
struct Entry {
    name: String,
    live: Weak<LiveValue>,
    lookalike: String,
}

#[derive(PartialEq, Eq, Hash)]
enum Key {
    Source([u8; 32]),
    /// The address of a value that has no source.
    Failed(usize),
}

static VALUES: LazyLock<Mutex<HashMap<Key, Entry>>> = LazyLock::new(Mutex::default);
static REFRESHES: LazyLock<IntCounterVec> = LazyLock::new(|| {
    let help = "Attempts to fetch a credential's next value";
    let options = Opts::new("egressd_credential_refreshes_total", help);
    IntCounterVec::new(options, &["credential", "result"]).expect("its names are valid")
});

pub(super) fn find_or_start(source: Source) -> Result<Option<Fetched>> {
    let key = Key::Source(source.fingerprint());
    let known = VALUES.lock().get(&key).and_then(|entry| {
        Some(Fetched {
            live: entry.live.upgrade()?,
            lookalike: entry.lookalike.clone(),
        })
    });
    if let Some(known) = known {
        // Its files are as they were when it was fetched.
        known.live.set_withdrawn(false);
        return Ok(Some(known));
    }
    let name = source.credential.name().to_owned();
    let fetched = refresh::start(source)?;
    if let Some(Fetched { live, lookalike }) = &fetched {
        insert(key, name, live, lookalike.clone());
    }
    Ok(fetched)
}

pub(super) fn count_as_failing(credential: &Credential, live: &Arc<LiveValue>) {
    let key = Key::Failed(Arc::as_ptr(live).addr());
    insert(key, credential.name().into(), live, String::new());
}

fn insert(key: Key, name: String, live: &Arc<LiveValue>, lookalike: String) {
    let mut values = VALUES.lock();
    if values.len() == values.capacity() {
        values.retain(|_, entry| entry.live.strong_count() > 0);
    }
    let live = Arc::downgrade(live);
    values.insert(
        key,
        Entry {
            name,
            live,
            lookalike,
        },
    );
}

pub(super) fn count_refresh(name: &str, is_ok: bool) {
    for (result, is_it) in [("ok", is_ok), ("failed", !is_ok)] {
        (REFRESHES.with_label_values(&[name, result])).inc_by(is_it.into());
    }
}

/// In Prometheus's text format.
pub(crate) fn metrics() -> String {
    let help = "Sources of a credential whose last fetch failed";
    let failing = IntGaugeVec::new(
        Opts::new("egressd_credential_failing", help),
        &["credential"],
    );
    let failing = failing.expect("its names are valid");
    for entry in VALUES.lock().values() {
        if let Some(live) = entry.live.upgrade() {
            (failing.with_label_values(&[&entry.name])).add(live.is_failing().into());
        }
    }
    let mut families = [failing.collect(), REFRESHES.collect()].concat();
    families.retain(|family| !family.get_metric().is_empty());
    (TextEncoder::new().encode_to_string(&families)).unwrap_or_default()
}
