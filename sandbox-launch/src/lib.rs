//! Starts a command inside Linux namespaces, Landlock and seccomp, with no root and no helper
//! program. The crate is synchronous and knows no proxy: it hands back the sockets that are the
//! sandbox's only way out, and the caller serves them.
//!
//! The calling program, the supervisor, re-executes itself as the launcher, so its `main` must
//! begin with [`become_launcher_if_asked`]. Each step returns as early as it can, so that the
//! supervisor's own start-up overlaps the launcher's:
//!
//! ```no_run
//! use egressd_sandbox_launch::{Command, Launcher, Plan};
//!
//! # fn main() -> Result<(), egressd_sandbox_launch::Error> {
//! egressd_sandbox_launch::become_launcher_if_asked();
//! let (sandbox, _listeners) = Launcher::spawn()?.prepare(&Plan::default())?.ready()?;
//! let command = Command::new(vec!["/bin/true".into()], Vec::new(), "/".into());
//! let exit = sandbox.start(&command, [rustix::stdio::stdin(); 3])?.wait()?;
//! # Ok(()) }
//! ```
//!
//! That sandbox ends with its command. A [lasting](Plan::is_lasting) one takes any number.

mod cgroup;
mod console;
mod container;
pub mod environment;
mod error;
pub mod files;
mod handle;
mod home_layer;
mod inside;
mod layers;
mod listener;
mod listeners;
mod nesting;
mod plan;
mod poll;
pub mod rehearsal;
mod spawner;
mod sys;
mod variables;
mod wire;

pub use cgroup::{Cgroups, LimitHit, Limits};
pub use console::{
    Alert, Attached, Console, Filter, Stream, TtyGuard, Typed, Unfiltered, copy_filtered,
    is_same_file, write_all,
};
pub use container::{Container, Started};
pub use error::{Error, Layer};
pub use handle::{Event, Launcher, Preparing, Running, Sandbox, Switch};
pub use home_layer::HomeLayer;
pub use inside::{become_launcher_if_asked, can_become_launcher};
pub use layers::{Backend, Brokering, Gap, Layers, Mediation, Protection, SocketRules};
pub use listener::{
    Calls, Listener, METADATA_CALLS, Request, Response, SYS_FCHMODAT2, SYS_RENAMEAT,
};
pub use listeners::{Backlog, Dialer, Listeners};
pub use nesting::is_in_a_sandbox;
use plan::OWN_FOLDER;
pub use plan::{Access, Command, Exit, Mount, Mounts, PROXY_ADDRESS, Plan, Usage};
pub use spawner::{Prepared, Process, Signaller, Spawner, Streams};
pub use sys::sockets::{connect_raw, send_raw};
pub use sys::status::{stat_bytes, statx_bytes};
pub use sys::trace;
#[cfg(target_env = "gnu")]
pub use sys::use_built_in_lookups;
pub use sys::{bind_to_loopback, close_on_exec, has_writer, restrict_thread};
pub use variables::Variables;
pub use wire::Channel;
