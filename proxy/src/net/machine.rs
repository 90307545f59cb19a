//! This machine's own addresses, which the guard holds back like private ones.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use egressd_policy::OwnAddresses;
use parking_lot::Mutex;

/// Interfaces come and go, as when a VPN connects.
const REFRESH: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(crate) struct Machine(Mutex<(Arc<OwnAddresses>, Option<Instant>)>);

impl Machine {
    pub(crate) fn add_listener(&self, listener: SocketAddr) {
        Arc::make_mut(&mut self.0.lock().0).listeners.push(listener);
    }

    pub(crate) fn set_admin(&self, admin: SocketAddr) {
        Arc::make_mut(&mut self.0.lock().0).admin = Some(admin);
    }

    pub(crate) fn addresses(&self) -> Arc<OwnAddresses> {
        let (own, read_at) = &mut *self.0.lock();
        if read_at.is_none_or(|time| time.elapsed() > REFRESH) {
            *read_at = Some(Instant::now());
            match if_addrs::get_if_addrs() {
                Ok(found) => {
                    Arc::make_mut(own).interfaces = found.iter().map(|one| one.ip()).collect()
                }
                Err(error) => tracing::warn!(
                    "cannot list this machine's addresses; using the last known: {error}"
                ),
            }
        }
        own.clone()
    }
}
