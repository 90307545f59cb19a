//! Sandboxes inside another program: the public API over the assembly that `egressd run` uses.
//!
//! The assembly blocks, so each sandbox, command and output stream has a thread, and the async
//! functions wait for those.

mod builder;
mod child;
mod command;
mod output;
mod runtime;
mod sandbox;

pub use builder::{Backend, SandboxBuilder};
pub use child::Child;
pub use command::Command;
pub use output::Output;
pub use runtime::{Runtime, RuntimeBuilder};
pub use sandbox::Sandbox;

use crate::Error;

async fn unblocked<T: Send + 'static>(
    work: impl FnOnce() -> anyhow::Result<T> + Send + 'static,
) -> Result<T, Error> {
    let outcome = tokio::task::spawn_blocking(work).await;
    (outcome.unwrap_or_else(|cause| Err(cause.into()))).map_err(Error::classify)
}

fn new_id(kind: &str) -> anyhow::Result<String> {
    Ok(format!(
        "{kind}-{}",
        hex::encode(crate::keys::random::<8>()?)
    ))
}

fn start_thread(
    name: &str,
    work: impl FnOnce() + Send + 'static,
) -> std::io::Result<std::thread::JoinHandle<()>> {
    std::thread::Builder::new().name(name.into()).spawn(work)
}
