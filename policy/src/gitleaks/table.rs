//! TOML as the same tree that YAML is read into.

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use crate::parse::{Node, Reader, Value};

/// `text` is that of the reader's own source.
pub(super) fn parse<'t>(text: &'t str, reader: &mut Reader) -> Option<Node<'t>> {
    match DeTable::parse(text) {
        Ok(table) => Some(node(Spanned::new(0..0, DeValue::Table(table.into_inner())))),
        Err(error) => {
            let at = Node::empty(error.span().unwrap_or_default());
            let fix = "a regex stands between three single quotes: '''...'''";
            let fix = if error.message().contains("escape") {
                fix
            } else {
                ""
            };
            reader.error(
                &at,
                format!("this is not valid TOML: {}", error.message()),
                fix,
            );
            None
        }
    }
}

fn node(spanned: Spanned<DeValue<'_>>) -> Node<'_> {
    let span = spanned.span();
    let value = match spanned.into_inner() {
        DeValue::String(text) => Value::Text(text),
        DeValue::Integer(number) => Value::Text(number.as_str().to_owned().into()),
        DeValue::Float(number) => Value::Text(number.as_str().to_owned().into()),
        DeValue::Boolean(truth) => Value::Text(truth.to_string().into()),
        DeValue::Datetime(time) => Value::Text(time.to_string().into()),
        DeValue::Array(items) => Value::List(items.into_iter().map(node).collect()),
        DeValue::Table(table) => Value::Map(
            table
                .into_iter()
                .map(|(key, value)| {
                    (
                        Node {
                            span: key.span(),
                            value: Value::Text(key.into_inner()),
                        },
                        node(value),
                    )
                })
                .collect(),
        ),
    };
    Node { value, span }
}

/// gitleaks passes over keys that it does not know, and real files have many.
pub(super) fn warn_of_others(table: &Node, known: &[&str], reader: &mut Reader) {
    for (key, _) in reader.entries(table) {
        let name = key.as_text().unwrap_or_default();
        if !known.iter().any(|known| known.eq_ignore_ascii_case(name)) {
            reader.warn(
                key,
                format!("{name:?} means nothing to gitleaks 8, or to egressd"),
                "",
            );
        }
    }
}

/// The items under `key`, if it is there.
pub(super) fn items<'n, 't>(table: &'n Node<'t>, key: &str) -> Vec<&'n Node<'t>> {
    table.get(key).into_iter().flat_map(Node::items).collect()
}
