//! Secrets inside uploads, pushes, messages and model streams, sent by real clients. Each test
//! checks what the origin received.

mod conversations;
mod formats;
mod messages;
mod model_sockets;
mod model_streams;
mod models;
mod providers;
pub(crate) mod tokens;
mod uploads;
