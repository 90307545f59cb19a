//! Lets the caller ration the memory, files and time that reading a body takes.
//!
//! Readers nest deeply, and several of them allocate. So the meter is set for the thread, around each
//! call into this crate, and is not handed down. With none set, only [`limits`](crate::limits) apply.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use crate::Cause;

/// Memory is counted in steps of this size, so a small buffer never calls the meter.
pub(crate) const MEMORY_STEP: usize = 16 * 1024;
/// The bytes of work between two calls of [`Meter::pause`].
pub(crate) const SLICE: usize = 32 * 1024;

/// What a [`Meter`] rations.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Resource {
    /// In bytes.
    Memory,
    /// Open files and sockets.
    Descriptors,
    /// The bytes in temporary files.
    Disk,
}

/// The caller's account of what one body holds.
pub trait Meter: Send + Sync {
    /// Asks for more. If that is refused, the body stops with [`Cause::NoRoom`].
    fn take(&self, resource: Resource, amount: usize) -> bool;

    /// Returns some of what was taken. Any thread may call this.
    fn give_back(&self, resource: Resource, amount: usize);

    /// Called often during long work, so that other work can go first. False ends the body.
    fn pause(&self) -> bool;
}

thread_local! {
    static CURRENT: RefCell<Option<Arc<dyn Meter>>> = const { RefCell::new(None) };
    static WORKED: Cell<usize> = const { Cell::new(0) };
}

/// Runs `work`, and charges what its readers and filters take to `meter`.
pub fn metered<T>(meter: Arc<dyn Meter>, work: impl FnOnce() -> T) -> T {
    struct Restore(Option<Arc<dyn Meter>>);
    impl Drop for Restore {
        fn drop(&mut self) {
            CURRENT.set(self.0.take());
        }
    }
    WORKED.set(0);
    let _restore = Restore(CURRENT.replace(Some(meter)));
    work()
}

/// Counts bytes that were unpacked or scanned, and pauses after each [`SLICE`].
pub(crate) fn worked(bytes: usize) -> Result<(), Cause> {
    let total = WORKED.get() + bytes;
    WORKED.set(total % SLICE);
    let goes_on = || CURRENT.with_borrow(|meter| meter.as_ref().is_none_or(|it| it.pause()));
    match total < SLICE || goes_on() {
        true => Ok(()),
        false => Err(Cause::Abandoned),
    }
}

/// An amount that is held of a meter until this is dropped. By default it is of memory.
pub struct Reservation {
    /// The meter that was set when this first grew.
    meter: Option<Arc<dyn Meter>>,
    resource: Resource,
    amount: usize,
}

impl Default for Reservation {
    fn default() -> Self {
        Self::of(Resource::Memory)
    }
}

impl Reservation {
    pub(crate) fn of(resource: Resource) -> Self {
        Self {
            meter: None,
            resource,
            amount: 0,
        }
    }

    /// Holds `amount` from now on. Shrinking never fails.
    pub fn resize(&mut self, mut amount: usize) -> Result<(), Cause> {
        if self.resource == Resource::Memory {
            amount -= amount % MEMORY_STEP;
        }
        if amount == self.amount {
            return Ok(());
        }
        if self.meter.is_none() {
            self.meter = CURRENT.with_borrow(Clone::clone);
        }
        let Some(meter) = &self.meter else {
            return Ok(());
        };
        if amount < self.amount {
            meter.give_back(self.resource, self.amount - amount);
        } else if !meter.take(self.resource, amount - self.amount) {
            return Err(Cause::NoRoom(self.resource));
        }
        self.amount = amount;
        Ok(())
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        let _ = self.resize(0);
    }
}
