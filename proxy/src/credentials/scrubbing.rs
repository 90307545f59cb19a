//! The engine that finds held values in responses. A client's own engine is built once, and this one
//! also knows what was refreshed or issued since.

use std::collections::HashMap;
use std::sync::Arc;

use egressd_dlp::Engine;
use egressd_payload::BodyScanner;
use parking_lot::RwLock;

use super::HeldCredential;
use crate::clients::ClientContext;

/// By the address of a set's first credential, so the clients of a role share one.
#[derive(Default)]
struct Scrubbers(RwLock<HashMap<usize, Scrubber>>);

struct Scrubber {
    /// Keeps the address from being used again.
    _first: Arc<HeldCredential>,
    version: u64,
    engine: Engine,
}

pub(crate) fn scrubbing_scanner(context: &ClientContext) -> BodyScanner {
    context.body_scanner.with_engine(scrubbing_engine(context))
}

pub(crate) fn scrubbing_engine(context: &ClientContext) -> Engine {
    let credentials = context.credentials();
    let first = credentials.first();
    let Some(first) = first.filter(|_| credentials.iter().any(|held| held.has_changed())) else {
        return context.engine.clone();
    };
    let version = credentials.iter().map(|held| held.live.version()).sum();
    let (scrubbers, key) = (
        context.common.state.get::<Scrubbers>(),
        Arc::as_ptr(first).addr(),
    );
    if let Some(known) = (scrubbers.0.read().get(&key)).filter(|known| known.version == version) {
        return known.engine.clone();
    }
    let mut builder = context.engine.to_builder();
    credentials.iter().for_each(|held| held.teach(&mut builder));
    let scrubber = Scrubber {
        _first: first.clone(),
        version,
        engine: builder.build(),
    };
    let engine = scrubber.engine.clone();
    scrubbers.0.write().insert(key, scrubber);
    engine
}
