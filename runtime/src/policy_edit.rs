//! Adds entries to a list in a policy's text, and leaves its comments and layout as they are.

use egressd_policy::syntax::{Node, Value, parse};

pub struct Item {
    /// As YAML.
    pub value: String,
    /// Written only where the item gets a line of its own.
    pub comment: String,
}

impl Item {
    pub fn line(&self, indent: &str) -> String {
        format!("{indent}- {:32} # {}", self.value, self.comment)
    }
}

/// `text` as a YAML string. A name with a dot can be nothing else, so it needs no quotes.
pub fn scalar(text: &str) -> String {
    let is_plain = text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.contains('.')
        && text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_./:".contains(c))
        && !text.ends_with(':');
    if is_plain {
        return text.to_owned();
    }
    let spell = |c: char| match c {
        '"' | '\\' => format!("\\{c}"),
        ' '..='~' => c.into(),
        _ => format!("\\U{:08X}", u32::from(c)),
    };
    format!("\"{}\"", text.chars().map(spell).collect::<String>())
}

/// The policy with `items` in the list under `keys`, which is made if need be. `None` if the
/// layout is too unusual: the result is parsed again, and must differ in nothing else.
pub fn add_items(policy: &str, keys: &[&str], items: &[Item]) -> Option<String> {
    let (mark, text) = policy.split_at(if policy.starts_with('\u{FEFF}') { 3 } else { 0 });
    let mut text = text.replace("\r\n", "\n");
    if !text.is_empty() && !text.ends_with('\n') {
        text.push('\n');
    }
    let before = parse(&text).ok()?;
    let edited = Editor { text: &text, items }.add(&before, keys)?;
    let values: Vec<_> = items.iter().map(|item| item.value.as_str()).collect();
    let added = format!("[{}]", values.join(", "));
    let mut expected = leaves(&before, "");
    let path = (keys.iter()).fold(String::new(), |path, key| child_path(&path, key));
    expected.extend(leaves(&parse(&added).ok()?, &path));
    expected.sort();
    if leaves(&parse(&edited).ok()?, "") != expected {
        return None;
    }
    let newline = if policy.contains("\r\n") {
        "\r\n"
    } else {
        "\n"
    };
    Some(format!("{mark}{}", edited.replace('\n', newline)))
}

/// The policy's own keys may be in any case, but `Builder` and `builder` are two clients.
fn child_path(path: &str, key: &str) -> String {
    match path {
        "/clients" => format!("{path}/{}", key.trim()),
        _ => format!("{path}/{}", key.trim().to_lowercase()),
    }
}

/// Each scalar with the keys above it, sorted.
fn leaves(node: &Node, path: &str) -> Vec<(String, String)> {
    let mut found = match &node.value {
        Value::Empty => Vec::new(),
        Value::Text(text) => vec![(path.to_owned(), text.to_string())],
        Value::List(items) => items.iter().flat_map(|item| leaves(item, path)).collect(),
        Value::Map(entries) => entries
            .iter()
            .flat_map(|(key, value)| {
                leaves(value, &child_path(path, key.as_text().unwrap_or_default()))
            })
            .collect(),
    };
    found.sort();
    found
}

struct Editor<'e> {
    /// Ends with a newline, unless it is empty.
    text: &'e str,
    items: &'e [Item],
}

impl Editor<'_> {
    fn add(&self, document: &Node, mut keys: &[&str]) -> Option<String> {
        let (mut node, mut key, mut path) = (document, None, String::new());
        while let (Value::Map(entries), [wanted, rest @ ..]) = (&node.value, keys)
            && let Some((name, value)) = entries.iter().find(|(name, _)| {
                name.as_text()
                    .is_some_and(|name| child_path(&path, name) == child_path(&path, wanted))
            })
        {
            path = child_path(&path, wanted);
            (node, key, keys) = (value, Some(name), rest);
        }
        let after_colon = match key {
            Some(key) => key.span.end + self.text[key.span.end..].find(':')? + 1,
            None => 0,
        };
        let start = self.next_token(after_colon);
        let (opening, is_empty) = (
            self.text[start..].chars().next(),
            leaves(node, "").is_empty(),
        );
        let next_line = after_colon + self.text[after_colon..].find('\n').map_or(0, |end| end + 1);
        let own_indent = key.map_or("", |key| self.indent_at(key.span.start));
        let deeper = format!("{own_indent}  ");
        Some(match (&node.value, keys, opening) {
            (Value::List(_), [], Some('['))
                if self.text[start..].starts_with("[]")
                    && self.is_blank_after(start + 2)
                    && start < next_line
                    && self.starts_line(key?) =>
            {
                let rest_of_line = &self.text[start + 2..next_line];
                self.splice(
                    after_colon,
                    next_line,
                    &format!("{rest_of_line}{}", self.block(&[], &deeper)),
                )
            }
            (Value::List(_), [], Some('[')) | (Value::Map(_), [_, ..], Some('{')) => {
                let comma = if is_empty
                    && self.text[self.next_token(start + 1)..].starts_with([']', '}'])
                {
                    ""
                } else {
                    ", "
                };
                let comma = if self.text[start + 1..].starts_with('\n') {
                    comma.trim_end()
                } else {
                    comma
                };
                self.splice(start + 1, start + 1, &format!("{}{comma}", self.flow(keys)))
            }
            (Value::Map(_) | Value::Empty, [_, ..], _) if key.is_none() => {
                let indent = if is_empty { "" } else { self.indent_at(start) };
                format!("{}{}", self.text, self.block(keys, indent))
            }
            (Value::List(_), [], _) | (Value::Map(_), [_, ..], _) => self.splice(
                next_line,
                next_line,
                &self.block(keys, self.indent_at(start)),
            ),
            (Value::Empty, ..) => self.splice(next_line, next_line, &self.block(keys, &deeper)),
            (Value::Text(_), [], _) => {
                let end = node.span.end + usize::from(matches!(opening, Some('"' | '\'')));
                self.splice(
                    start,
                    end,
                    &format!("[{}, {}]", self.text.get(start..end)?, self.flow(&[])),
                )
            }
            _ => return None,
        })
    }

    /// The items under `keys`, on lines of their own.
    fn block(&self, keys: &[&str], indent: &str) -> String {
        match keys {
            [] => self
                .items
                .iter()
                .map(|item| item.line(indent) + "\n")
                .collect(),
            [key, rest @ ..] => format!(
                "{indent}{key}:\n{}",
                self.block(rest, &format!("{indent}  "))
            ),
        }
    }

    /// The same for the inside of brackets.
    fn flow(&self, keys: &[&str]) -> String {
        match keys {
            [] => self
                .items
                .iter()
                .map(|item| item.value.as_str())
                .collect::<Vec<_>>()
                .join(", "),
            [key] => format!("{key}: [{}]", self.flow(&[])),
            [key, rest @ ..] => format!("{key}: {{{}}}", self.flow(rest)),
        }
    }

    fn splice(&self, start: usize, end: usize, with: &str) -> String {
        [&self.text[..start], with, &self.text[end..]].concat()
    }

    /// Past spaces and comments.
    fn next_token(&self, from: usize) -> usize {
        let mut rest = self.text[from..].trim_start();
        while rest.starts_with('#') || rest.starts_with("---") {
            rest = rest
                .split_once('\n')
                .map_or("", |(_, next)| next)
                .trim_start();
        }
        self.text.len() - rest.len()
    }

    fn is_blank_after(&self, position: usize) -> bool {
        self.text[position..]
            .trim_start_matches(' ')
            .starts_with(['\n', '#'])
    }

    fn line_start(&self, position: usize) -> usize {
        self.text[..position].rfind('\n').map_or(0, |end| end + 1)
    }

    fn starts_line(&self, key: &Node) -> bool {
        self.text[self.line_start(key.span.start)..key.span.start]
            .trim()
            .is_empty()
    }

    fn indent_at(&self, position: usize) -> &str {
        let line = &self.text[self.line_start(position)..];
        &line[..line.len() - line.trim_start_matches(' ').len()]
    }
}

#[cfg(test)]
mod tests {
    use egressd_policy::{Loader, Target};

    use super::*;

    fn items(values: &[&str]) -> Vec<Item> {
        let item = |value: &&str| Item {
            value: scalar(value),
            comment: "new".into(),
        };
        values.iter().map(item).collect()
    }

    #[track_caller]
    fn allows(policy: &str, target: &str) -> bool {
        let policy = Loader::new()
            .file("policy.yaml", policy)
            .load()
            .expect(policy);
        let target = Target::parse(target, Some(443)).unwrap();
        policy.network().decide(&target).permit().is_ok()
    }

    #[test]
    fn adding_keeps_what_a_policy_had_in_each_usual_layout() {
        for before in [
            "",
            "# only a comment",
            "---\nversion: 1",
            "\u{FEFF}network:\n  deny: [bad.example]\n",
            "network:\naudit: {}\n",
            "network:\n  allow: []  # none yet\naudit: {max_age: 1d}\n",
            "network:\n  allow:\n  deny: bad.example\n",
            "network: # out\n    allow_private: [10.0.0.1]\n    allow: [old.example]",
            "network:\r\n  allow:\r\n  # first\r\n  - old.example\r\n",
            "Network:\n  Allow: [\n    old.example, # why\n  ]\n",
            "network:\n  allow: old.example # lone\n",
            "network:\n  allow: 'old.example'\n",
            "network: {default: ask} # short",
            "network: {}",
            "network: {allow: [], deny: []}",
            "{\"network\": {\"allow\": [\"old.example\"]}}",
        ] {
            let new = items(&["new.example", "[::1]:22"]);
            let after = add_items(before, &["network", "allow"], &new).expect(before);
            assert!(
                allows(&after, "new.example") && allows(&after, "[::1]:22"),
                "{after}"
            );
            assert_eq!(
                allows(&after, "old.example"),
                before.contains("old"),
                "{after}"
            );
            let comments = before
                .lines()
                .filter_map(|line| Some(&line[line.find('#')?..]));
            comments.for_each(|comment| assert!(after.contains(comment), "{after}"));
        }
    }

    #[test]
    fn a_list_that_another_key_shares_is_left_alone() {
        let shared = "network:\n  allow: &hosts\n    - a.example\n  passthrough: *hosts\n";
        assert_eq!(
            add_items(shared, &["network", "allow"], &items(&["b.example"])),
            None
        );
    }

    #[test]
    fn any_text_stays_one_value() {
        let text = "a\"}\n- {b: \\ \u{85}\u{2028}\u{1b}é # c";
        let written = scalar(text);
        assert_eq!(parse(&written).ok().unwrap().as_text(), Some(text));
    }
}
