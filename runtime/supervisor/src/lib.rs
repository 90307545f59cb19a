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
//! plan.supervised.push(Calls::Delete);
//! let (mut sandbox, _listeners) = Launcher::spawn()?.prepare(&plan)?.ready()?;
//! let mut dispatcher = Dispatcher::default();
//! dispatcher.handle(Calls::Delete, |call: Call| call.proceed());
//! let _dispatching = sandbox.take_listener().map(|calls| dispatcher.start(calls)).transpose()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod address;
mod broker;
mod call;
mod dispatcher;
mod exec;
mod memory;
mod process;
mod refusal;
mod restart;
mod sock_diag;
mod socket_guard;
mod view;
mod workers;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use broker::{Broker, Destination, Outlet};
pub use call::Call;
pub use dispatcher::{Dispatcher, Dispatching};
pub use exec::{Examiner, Exec, Unjudged};
pub use memory::Memory;
pub use refusal::Refuser;
pub use restart::restart_for_dash;
pub use rustix::io::Errno;
pub use socket_guard::SocketGuard;
pub use view::{Entry, path_of};

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
