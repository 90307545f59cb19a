//! How a type is read from a policy. To add a key, add a field with a doc comment to its struct:
//! the reader, the suggestions for mistyped keys and the JSON Schema all follow from that.
//!
//! This stands in for serde's `Deserialize`, which stops at the first error, cannot merge a later
//! file into an earlier one, and has no way to open the files that a policy names.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::{Node, Reader, Source, SpannedText, Value};

/// Derived for an enum, it reads a variant's name in any case. Derived for a struct, it reads a
/// mapping with a key for each field but those marked `#[serde(skip)]`. A field may have:
///
/// | `#[yaml(...)]` | Meaning |
/// |---|---|
/// | `parse = f` | `f(&str) -> Result<T, Invalid>` reads the value, or each item of a list |
/// | `read = f` | The same with `f(reader, node) -> Option<T>`, which reports its own errors |
/// | `merge = f` | `f(&mut field, reader, node)` does all the reading |
/// | `merge_self = f` | The same with `f(&mut self, reader, node)` |
/// | `required` | The key must be given |
/// | `shorthand` | A lone value in place of the mapping is the value of this key |
/// | `keys_given` | This field collects the keys that were read |
pub(crate) trait FromYaml: Sized {
    /// Returns `None` only after it has reported an error.
    fn read(reader: &mut Reader, node: &Node) -> Option<Self>;

    /// Applies a later part of the policy: lists add up, and a single value replaces.
    fn merge(&mut self, reader: &mut Reader, node: &Node) {
        Slot::<Self>::fill(self, reader, node, Self::read);
    }
}

/// What `#[derive(FromYaml)]` implements for a struct.
pub(crate) trait Mapping: Default {
    const KEYS: &[&str];
    const REQUIRED: &[&str];
    const SHORTHAND: Option<&str>;

    fn merge_key(&mut self, key: &'static str, reader: &mut Reader, node: &Node);
}

impl<T: Mapping> FromYaml for T {
    fn read(reader: &mut Reader, node: &Node) -> Option<Self> {
        let mut value = Self::default();
        value.merge(reader, node);
        Some(value)
    }

    fn merge(&mut self, reader: &mut Reader, node: &Node) {
        match (Self::SHORTHAND, &node.value) {
            (None, _) | (_, Value::Map(_)) => {
                for (key, value) in reader.fields(node, Self::KEYS) {
                    self.merge_key(key, reader, value);
                }
                reader.require(node, Self::REQUIRED);
            }
            (Some(key), Value::Text(_)) => self.merge_key(key, reader, node),
            _ => _ = reader.text(node),
        }
    }
}

impl<T: FromYaml> FromYaml for Vec<T> {
    fn read(reader: &mut Reader, node: &Node) -> Option<Self> {
        Some(reader.each(node, T::read))
    }

    fn merge(&mut self, reader: &mut Reader, node: &Node) {
        self.extend(reader.each(node, T::read));
    }
}

impl<T: FromYaml> FromYaml for Option<T> {
    fn read(reader: &mut Reader, node: &Node) -> Option<Self> {
        T::read(reader, node).map(Some)
    }

    fn merge(&mut self, reader: &mut Reader, node: &Node) {
        match self {
            Some(earlier) => earlier.merge(reader, node),
            None => *self = T::read(reader, node),
        }
    }
}

impl<T: FromYaml> FromYaml for Arc<T> {
    fn read(reader: &mut Reader, node: &Node) -> Option<Self> {
        T::read(reader, node).map(Self::new)
    }

    fn merge(&mut self, reader: &mut Reader, node: &Node) {
        let section = Self::get_mut(self).expect("a section is shared only once all are read");
        section.merge(reader, node);
    }
}

impl FromYaml for bool {
    fn read(reader: &mut Reader, node: &Node) -> Option<Self> {
        let words = [
            ("true", true),
            ("false", false),
            ("yes", true),
            ("no", false),
            ("on", true),
            ("off", false),
        ];
        reader.choice(node, &words)
    }
}

impl FromYaml for String {
    fn read(reader: &mut Reader, node: &Node) -> Option<Self> {
        reader.text(node).map(str::to_owned)
    }
}

/// Keeps any spaces around the text, which matter in a regex.
impl FromYaml for SpannedText {
    fn read(reader: &mut Reader, node: &Node) -> Option<Self> {
        let text = reader.exact_text(node)?;
        Some(reader.spanned(node, text))
    }
}

/// A file that egressd itself reads: relative to the policy's folder, or to home with `~/`.
impl FromYaml for PathBuf {
    fn read(reader: &mut Reader, node: &Node) -> Option<Self> {
        let text = reader.text(node)?;
        Some(resolve(&reader.folder, text))
    }
}

pub(crate) fn resolve(folder: &Path, text: &str) -> PathBuf {
    match (text.strip_prefix("~/"), std::env::home_dir()) {
        (Some(rest), Some(home)) => home.join(rest),
        _ => folder.join(text),
    }
}

/// The content of the file that the node names.
impl FromYaml for Source {
    fn read(reader: &mut Reader, node: &Node) -> Option<Self> {
        let path = PathBuf::read(reader, node)?;
        reader.open(node, &path)
    }
}

/// A field that takes one value of type `T`, or a list of them.
pub(crate) trait Slot<T> {
    fn fill(&mut self, reader: &mut Reader, node: &Node, read: ReadFn<T>);
}

type ReadFn<T> = fn(&mut Reader, &Node) -> Option<T>;

impl<T> Slot<T> for T {
    fn fill(&mut self, reader: &mut Reader, node: &Node, read: ReadFn<T>) {
        if let Some(value) = read(reader, node) {
            *self = value;
        }
    }
}

impl<T> Slot<T> for Option<T> {
    fn fill(&mut self, reader: &mut Reader, node: &Node, read: ReadFn<T>) {
        *self = read(reader, node);
    }
}

impl<T> Slot<T> for Vec<T> {
    fn fill(&mut self, reader: &mut Reader, node: &Node, read: ReadFn<T>) {
        self.extend(reader.each(node, read));
    }
}

impl<T> Slot<T> for Option<Vec<T>> {
    fn fill(&mut self, reader: &mut Reader, node: &Node, read: ReadFn<T>) {
        self.get_or_insert_default().extend(reader.each(node, read));
    }
}

impl<T: Ord> Slot<T> for BTreeSet<T> {
    fn fill(&mut self, reader: &mut Reader, node: &Node, read: ReadFn<T>) {
        self.extend(reader.each(node, read));
    }
}
