//! The policy being made, and how it is printed.

use std::collections::BTreeMap;
use std::fmt::Write;

use crate::notes::Difference;

/// A mapping of the result, in the order in which its keys were first used.
#[derive(Default)]
pub(crate) struct Draft(Vec<(String, Part)>);

enum Part {
    Section(Draft),
    /// YAML.
    Value(String),
    /// The rule of the original that an item comes from, and the item as YAML.
    List(Vec<(String, String)>),
}

impl Draft {
    fn part(&mut self, path: &[&str], new: Part) -> Option<&mut Part> {
        let (key, rest) = path.split_first()?;
        let at = self
            .0
            .iter()
            .position(|(name, _)| name == key)
            .unwrap_or(self.0.len());
        if rest.is_empty() {
            self.0
                .extend((at == self.0.len()).then(|| ((*key).to_owned(), new)));
            return Some(&mut self.0[at].1);
        }
        self.0.extend(
            (at == self.0.len()).then(|| ((*key).to_owned(), Part::Section(Self::default()))),
        );
        match &mut self.0[at].1 {
            Part::Section(inner) => inner.part(rest, new),
            _ => None,
        }
    }

    pub(crate) fn set(&mut self, path: &[&str], value: &str) {
        self.part(path, Part::Value(quoted(value)));
    }

    pub(crate) fn insert(&mut self, path: &[&str], section: Self) {
        if !section.0.is_empty() {
            self.part(path, Part::Section(section));
        } else if let [parents @ .., _] = path {
            self.part(parents, Part::Section(section));
        }
    }

    pub(crate) fn remove(&mut self, key: &str) {
        self.0.retain(|(name, _)| name != key);
    }

    /// Makes sure that the list is there, even with no item.
    pub(crate) fn list(&mut self, path: &[&str]) {
        self.part(path, Part::List(Vec::new()));
    }

    pub(crate) fn push(&mut self, path: &[&str], origin: &str, value: &str) {
        self.push_yaml(path, origin, quoted(value));
    }

    pub(crate) fn push_yaml(&mut self, path: &[&str], origin: &str, yaml: String) {
        if let Some(Part::List(items)) = self.part(path, Part::List(Vec::new()))
            && items.last().is_none_or(|(_, last)| *last != yaml)
        {
            items.push((origin.to_owned(), yaml));
        }
    }

    pub(crate) fn render(
        &self,
        format: &str,
        notice: Option<&str>,
        differences: &[Difference],
    ) -> String {
        let mut out = format!("# Converted from {format} by `egressd policy import`.\n");
        out.extend(notice.map(|text| format!("# {text}.\n")));
        for group in differences.chunk_by(|a, b| a.kind == b.kind) {
            let heading = group[0].kind.to_string();
            let _ = writeln!(
                out,
                "#\n# {}{}:",
                heading[..1].to_uppercase(),
                &heading[1..]
            );
            let mut lines_by_message = BTreeMap::<_, Vec<_>>::new();
            for Difference { line, message, .. } in group {
                lines_by_message.entry(message).or_default().push(*line);
            }
            let mut listed: Vec<_> = lines_by_message
                .into_iter()
                .map(|(message, lines)| (lines, message))
                .collect();
            listed.sort();
            for (lines, message) in listed {
                let numbers: Vec<_> = lines.iter().map(usize::to_string).collect();
                let plural = if lines.len() > 1 { "s" } else { "" };
                let _ = writeln!(
                    out,
                    "#   line{plural} {}: {}",
                    numbers.join(", "),
                    on_one_line(message)
                );
            }
        }
        out += "\nversion: 1\n";
        self.write("", &mut out);
        out
    }

    fn write(&self, indent: &str, out: &mut String) {
        for (key, part) in &self.0 {
            let gap = if indent.is_empty() { "\n" } else { "" };
            let _ = write!(out, "{gap}{indent}{}:", quoted(key));
            match part {
                Part::Value(value) => _ = writeln!(out, " {value}"),
                Part::List(items) if items.is_empty() => *out += " []\n",
                Part::Section(inner) => {
                    out.push('\n');
                    inner.write(&format!("{indent}  "), out);
                }
                Part::List(items) => {
                    out.push('\n');
                    for group in items.chunk_by(|a, b| a.0 == b.0) {
                        if !group[0].0.is_empty() {
                            let _ = writeln!(out, "{indent}  # {}", on_one_line(&group[0].0));
                        }
                        group
                            .iter()
                            .for_each(|(_, item)| _ = writeln!(out, "{indent}  - {item}"));
                    }
                }
            }
        }
    }
}

/// What would end a line of YAML, drive a terminal, or reorder text.
fn is_active(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{2028}'..='\u{202E}' | '\u{2066}'..='\u{2069}' | '\u{FEFF}' | '\u{FFFE}' | '\u{FFFF}')
}

fn on_one_line(text: &str) -> String {
    text.replace(is_active, " ")
}

/// `text` as a YAML scalar that means just that, also inside brackets.
pub(crate) fn quoted(text: &str) -> String {
    let is_plain = text
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "./_-~:%".contains(c))
        && !text.starts_with(['-', ':', '%'])
        && !text.ends_with(':')
        && (!text.starts_with(|c: char| c.is_ascii_digit())
            || !text.contains(['x', 'o', 'b'])
            || text.contains('.'))
        && !matches!(
            &*text.to_lowercase(),
            "" | "~" | "null" | "true" | "false" | ".inf" | ".nan"
        );
    if is_plain {
        return text.to_owned();
    }
    let escape = |character: char| match character {
        '"' | '\\' => format!("\\{character}"),
        _ if is_active(character) => format!("\\u{:04X}", character as u32),
        _ => character.into(),
    };
    format!("\"{}\"", text.chars().map(escape).collect::<String>())
}
