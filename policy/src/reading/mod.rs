//! From the bytes of a policy file to typed values, collecting every mistake on the way.

mod encoding;
mod mistake;
mod reader;
mod tree;
mod units;

pub(crate) use encoding::decode;
pub use mistake::{Located, Mistake, Mistakes, Objection};
pub(crate) use mistake::{Place, Source};
pub(crate) use reader::{Keys, Reader};
pub(crate) use tree::{Node, Value, parse};
