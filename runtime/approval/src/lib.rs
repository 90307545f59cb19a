//! Holds an action until a person allows or denies it.
//!
//! Code that enforces an `ask` rule submits a [`Question`] to the process's [`ApprovalQueue`]. Each channel
//! through which a person answers lists what is [`Waiting`] there, and submits a [`Reply`]. The queue
//! merges identical questions, remembers lasting answers, denies when time is up, and records all of it.
//!
//! ```
//! use egressd_approval::{ApprovalQueue, Question, Reply, Scope, Settings, Topic};
//! # let state = tempfile::tempdir()?;
//! # let log = egressd_audit::Log::open(state.path(), Default::default())?;
//! let queue = ApprovalQueue::new(log.recorder().clone(), Settings::default());
//! let (sender, answers) = std::sync::mpsc::channel();
//! let question = Question::new(Topic::Command, "git push", "ask:git");
//! queue.ask_then(question, move |answer| drop(sender.send(answer)));
//!
//! let id = queue.waiting()[0].id.clone();
//! queue.answer(&id, &Reply::allow(Scope::Once, "the operator"))?;
//! assert!(answers.recv()?.is_allowed);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod memory;
mod question;
mod queue;
mod record;
mod settings;

#[cfg(test)]
mod tests;

pub use egressd_policy::Topic;
pub use memory::Standing;
pub use question::{Answer, Question, Reply, ReplyError, Scope, Waiting};
pub use queue::{ApprovalQueue, Notice};
pub use settings::Settings;
