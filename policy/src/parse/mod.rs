//! From the bytes of a policy file to typed values, collecting every error on the way.

mod depth;
mod diagnostic;
mod from_yaml;
mod json;
mod pasted;
mod reader;
mod source_map;
mod tree;
pub(crate) mod units;

pub use diagnostic::{Diagnostic, Diagnostics, Invalid, RawDiagnostic, SpannedText};
pub(crate) use diagnostic::{Span, nearest, suggest};
pub(crate) use egressd_policy_derive::FromYaml;
pub(crate) use from_yaml::{FromYaml, Mapping, Slot, resolve};
pub(crate) use reader::Reader;
pub use source_map::MAX_POLICY_BYTES;
pub(crate) use source_map::{Source, SourceKind, SourceMap};
pub use tree::{Node, Value, parse};
