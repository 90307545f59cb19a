//! Sockets and what they need, whoever uses them: DNS, dialling, pipes and idle connections.

mod dial;
mod dns;
mod machine;
mod pipes;
pub(crate) mod pool;
mod transport;

pub(crate) use dial::first_to_answer;
pub(crate) use dns::Resolver;
pub(crate) use machine::Machine;
pub(crate) use pipes::{Pipe, Pipes};
pub(crate) use transport::{Charged, Stream, Transport, read_ahead};
