//! From the bytes of a policy file to typed values, collecting every mistake on the way.

mod depth;
mod encoding;
mod json;
mod mistake;
mod reader;
mod shelf;
mod tree;
pub(crate) mod units;

pub(crate) use encoding::decode;
pub use mistake::{Invalid, Located, Mistake, Mistakes, Objection};
pub(crate) use mistake::{Place, nearest, suggest};
pub(crate) use reader::{Asked, Keys, PROBE, Reader};
pub use shelf::MAX_POLICY_BYTES;
pub(crate) use shelf::{Shelf, Source, SourceKind};
pub use tree::{Node, Value, parse};
