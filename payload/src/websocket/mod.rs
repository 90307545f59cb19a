//! Filters one direction of a WebSocket.

mod frame;

pub use frame::close_frame;

/// The side whose frames these are. A client masks its frames, and a server must not.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Sender {
    /// The side that opened the connection.
    Client,
    /// The side that accepted it.
    Server,
}
