//! Judges the system calls that a sandbox hands to its supervisor.
//!
//! A process tree can have only one seccomp listener, so one [`Dispatcher`] serves each sandbox. It
//! hands each [`Call`] to the handler of its group. A call is an owned value that any thread can
//! answer, so one that waits for a person holds up no other.
//!
//! ```no_run
//! use egressd_sandbox_launch::{Calls, Launcher, Plan};
//! use egressd_supervisor::{Call, Dispatcher};
//!
//! let mut plan = Plan::default();
//! plan.supervised.push(Calls::Exec);
//! let (mut sandbox, _listeners) = Launcher::spawn()?.prepare(&plan)?.ready()?;
//! let mut dispatcher = Dispatcher::default();
//! dispatcher.handle(Calls::Exec, |call: Call| call.proceed());
//! let _dispatching = sandbox.take_listener().map(|calls| dispatcher.start(calls)).transpose()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod address;
mod broker;
mod call;
mod dispatcher;
mod exec;
mod memory;
mod metadata;
mod process;
mod refusal;
mod sock_diag;
mod socket_guard;
mod tracer;
mod view;
mod workers;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use broker::{Broker, Destination, Outlet};
pub use call::Call;
pub use dispatcher::{Dispatcher, Dispatching};
pub use exec::{Examiner, Exec, Unjudged, interpreter_of};
pub use memory::Memory;
pub use metadata::{Attribute, Metadata};
pub use refusal::Refuser;
pub use rustix::io::Errno;
pub use socket_guard::SocketGuard;
pub use tracer::Tracer;
pub use view::{Entry, by_descriptor, path_of};
pub use workers::{Workers, without_capabilities};

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
