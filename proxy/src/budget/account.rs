//! What one client holds. It is made at the client's first request, and takes about 150 bytes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore};

use super::{Amounts, Budget, Holder};

pub(crate) struct Account {
    pub(super) held: Amounts,
    /// Its open connections, the oldest first.
    pub(super) connections: Mutex<BTreeMap<u64, Arc<Holder>>>,
    /// The thread for unpacking that this client gets whatever the others do.
    pub(super) lane: Arc<Semaphore>,
    /// The memory of those of its bodies that hold much.
    pub(super) unpacking: AtomicUsize,
    pub(super) unpacking_fell: Notify,
}

impl Default for Account {
    fn default() -> Self {
        Self {
            held: Amounts::default(),
            connections: Mutex::default(),
            lane: Arc::new(Semaphore::new(1)),
            unpacking: AtomicUsize::new(0),
            unpacking_fell: Notify::new(),
        }
    }
}

impl Account {
    pub(super) fn list(self: &Arc<Self>, holder: &Arc<Holder>, budget: &Budget) {
        let mut connections = self.connections.lock();
        if connections.is_empty() {
            (budget.active.lock()).insert(Arc::as_ptr(self).addr(), self.clone());
        }
        connections.insert(holder.number, holder.clone());
    }

    /// Says whether `holder` was listed.
    pub(super) fn unlist(self: &Arc<Self>, holder: &Holder, budget: &Budget) -> bool {
        let mut connections = self.connections.lock();
        let was_listed = connections.remove(&holder.number).is_some();
        if was_listed && connections.is_empty() {
            // An empty map would keep its root node.
            *connections = BTreeMap::new();
            budget.active.lock().remove(&Arc::as_ptr(self).addr());
        }
        was_listed
    }
}
