//! What one connection holds, and how it is closed when its client holds too much.
//!
//! Locks are taken in this order: a holder's account, that account's connections, the active accounts.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::task::AbortHandle;

use super::{Account, Amounts, Budget, RESOURCES, Resource};
use crate::limits;
use crate::rejection::Rejection;

/// How long the idle and the closed connections that make room are waited for, in how many steps.
const CLOSING: (Duration, usize) = (Duration::from_millis(5), 10);

pub(crate) struct Holder {
    pub(crate) budget: Arc<Budget>,
    pub(super) number: u64,
    /// Locked while `held` changes, so that all of it can move to another account.
    account: Mutex<Arc<Account>>,
    pub(super) held: Amounts,
    /// The tasks that serve the connection.
    tasks: Mutex<Vec<AbortHandle>>,
    /// What was short, once the connection has been closed for that.
    evicted: OnceLock<Resource>,
    /// What the connection takes in of one body before anyone asks for it.
    read_ahead: AtomicU32,
}

impl Holder {
    fn new(budget: &Arc<Budget>, account: Arc<Account>) -> Arc<Self> {
        Arc::new(Self {
            budget: budget.clone(),
            number: budget.next_holder.fetch_add(1, Relaxed),
            account: Mutex::new(account),
            held: Amounts::default(),
            tasks: Mutex::default(),
            evicted: OnceLock::new(),
            read_ahead: AtomicU32::new(limits::HTTP_BUFFER_BYTES as u32),
        })
    }

    /// For a connection that has been accepted. [`close`](Self::close) must follow.
    pub(crate) fn open(budget: &Arc<Budget>) -> Arc<Self> {
        let holder = Self::new(budget, budget.strangers.clone());
        budget.strangers.list(&holder, budget);
        holder.add(Resource::Descriptors, 1);
        holder.add(Resource::Memory, limits::SOCKET_BYTES);
        holder
    }

    pub(crate) fn close(&self) {
        self.account.lock().unlist(self, &self.budget);
        self.subtract(Resource::Descriptors, 1);
        self.subtract(Resource::Memory, limits::SOCKET_BYTES);
    }

    /// For what belongs to the same client, and may outlast this connection.
    pub(crate) fn detached(&self) -> Arc<Self> {
        Self::new(&self.budget, self.account())
    }

    /// For what belongs to no client.
    pub(crate) fn of_proxy(budget: &Arc<Budget>) -> Arc<Self> {
        Self::new(budget, Arc::default())
    }

    pub(super) fn account(&self) -> Arc<Account> {
        self.account.lock().clone()
    }

    /// Counts the connection as this client's. `is_everyone` says that the gateway knows no other.
    pub(crate) fn assign(
        self: &Arc<Self>,
        account: Arc<Account>,
        is_everyone: bool,
    ) -> Result<(), Rejection> {
        if Arc::ptr_eq(&self.account.lock(), &account) {
            return Ok(());
        }
        if is_everyone {
            self.budget.everyone.get_or_init(|| account.clone());
        }
        if !self.budget.allows(&account, Resource::Descriptors, 1) {
            self.budget.refusals.add(Resource::Descriptors, 1);
            return Err(Rejection::no_room(Resource::Descriptors));
        }
        let mut current = self.account.lock();
        if self.evicted.get().is_none() && current.unlist(self, &self.budget) {
            account.list(self, &self.budget);
            self.transfer(&mut current, account);
        }
        Ok(())
    }

    fn transfer(&self, current: &mut Arc<Account>, to: Arc<Account>) {
        for resource in RESOURCES {
            let amount = self.held.get(resource);
            current.held.subtract(resource, amount);
            to.held.add(resource, amount);
        }
        *current = to;
    }

    pub(super) fn evict(&self, short: Resource) {
        {
            let mut current = self.account.lock();
            let _ = self.evicted.set(short);
            current.unlist(self, &self.budget);
            self.transfer(&mut current, self.budget.leaving.clone());
        }
        let tasks = std::mem::take(&mut *self.tasks.lock());
        tasks.iter().for_each(AbortHandle::abort);
    }

    /// Why the connection was closed, if that was to make room.
    pub(crate) fn eviction(&self) -> Option<Rejection> {
        let closed = Rejection::no_room(*self.evicted.get()?);
        Some(closed.with(|details| details.reason.insert_str(0, "it was closed, since ")))
    }

    /// Starts a task that serves the connection, and is aborted if that has to make room.
    pub(crate) fn spawn(self: &Arc<Self>, task: impl Future + Send + 'static) {
        let holder = self.clone();
        // A handle keeps its task's memory, so a tunnel must not keep that of its listener's task.
        let task = task.map(move |_| {
            let id = tokio::task::id();
            holder.tasks.lock().retain(|task| task.id() != id);
        });
        let mut tasks = self.tasks.lock();
        let task = tokio::spawn(task).abort_handle();
        match self.evicted.get() {
            Some(_) => task.abort(),
            None => tasks.push(task),
        }
    }

    pub(crate) fn read_ahead(&self) -> usize {
        self.read_ahead.load(Relaxed) as usize
    }

    pub(crate) fn widen_read_ahead(&self, bytes: u32) {
        self.read_ahead.fetch_max(bytes, Relaxed);
    }

    /// Takes an amount that is held already, or is too small to refuse.
    pub(super) fn add(&self, resource: Resource, amount: usize) {
        {
            let account = self.account.lock();
            self.held.add(resource, amount);
            account.held.add(resource, amount);
        }
        self.budget.count(resource, amount);
    }

    pub(super) fn try_add(&self, resource: Resource, amount: usize) -> bool {
        let is_allowed =
            self.evicted.get().is_none() && self.budget.allows(&self.account(), resource, amount);
        if is_allowed {
            self.add(resource, amount);
        }
        is_allowed
    }

    pub(super) fn subtract(&self, resource: Resource, amount: usize) {
        self.budget.used.subtract(resource, amount);
        let account = self.account.lock();
        self.held.subtract(resource, amount);
        account.held.subtract(resource, amount);
    }

    /// Charges memory that is held already, or is too little to refuse.
    pub(crate) fn memory(self: &Arc<Self>, bytes: usize) -> Charge {
        let mut charge = self.nothing(Resource::Memory);
        charge.resize(bytes);
        charge
    }

    pub(crate) fn nothing(self: &Arc<Self>, resource: Resource) -> Charge {
        Charge {
            holder: self.clone(),
            resource,
            amount: 0,
        }
    }

    /// Makes `bytes` count until their last copy is dropped.
    pub(crate) fn keep(self: &Arc<Self>, bytes: Bytes) -> Bytes {
        match bytes.len() > limits::UNBUDGETED_BYTES {
            true => self.memory(bytes.len()).attach(bytes),
            false => bytes,
        }
    }

    pub(crate) async fn descriptors(self: &Arc<Self>, count: usize) -> Result<Charge, Rejection> {
        let (mut charge, (pause, tries)) = (self.nothing(Resource::Descriptors), CLOSING);
        for _ in 0..tries {
            if self.try_add(Resource::Descriptors, count) {
                charge.amount = count;
                return Ok(charge);
            }
            Box::pin(tokio::time::sleep(pause)).await;
        }
        charge.try_resize(count).map(|()| charge)
    }
}

/// An amount that counts against a budget until this is dropped.
pub(crate) struct Charge {
    pub(crate) holder: Arc<Holder>,
    resource: Resource,
    amount: usize,
}

impl Charge {
    /// Never refuses. If the budget is short for it, the client that holds most loses a connection.
    pub(crate) fn resize(&mut self, amount: usize) {
        if amount > self.amount {
            self.holder.add(self.resource, amount - self.amount);
        } else if amount < self.amount {
            self.holder.subtract(self.resource, self.amount - amount);
        }
        self.amount = amount;
    }

    pub(crate) fn try_resize(&mut self, amount: usize) -> Result<(), Rejection> {
        if amount <= self.amount {
            self.resize(amount);
        } else if self.holder.try_add(self.resource, amount - self.amount) {
            self.amount = amount;
        } else {
            self.holder.budget.refusals.add(self.resource, 1);
            return Err(Rejection::no_room(self.resource));
        }
        Ok(())
    }

    /// Makes the charge last until the last copy of `bytes` is dropped.
    pub(crate) fn attach(self, bytes: Bytes) -> Bytes {
        struct Charged(
            Bytes,
            #[allow(dead_code, reason = "kept to be dropped")] Charge,
        );
        impl AsRef<[u8]> for Charged {
            fn as_ref(&self) -> &[u8] {
                &self.0
            }
        }
        match self.amount {
            0 => bytes,
            _ => Bytes::from_owner(Charged(bytes, self)),
        }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.resize(0);
    }
}
