//! Just enough JSON to know where a byte stands, without parsing values or holding any.

mod cursor;
mod escapes;
mod fields;
mod tokenizer;

pub(crate) use cursor::{Cursor, Span};
pub(crate) use escapes::{escape, unescape};
pub(crate) use fields::{escapes_at, is_in_call, is_media, is_signed, is_tools_own};
pub use tokenizer::{Token, Tokenizer};
