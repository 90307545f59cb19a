//! Host lists kept in files of their own: plain, hosts-style, or Squid's dstdomain.

use std::net::IpAddr;

use schemars::JsonSchema;

use crate::parse::{FromYaml, Mapping, Node, Reader, Source, Value};

/// What every hosts file lists about the machine itself.
const OWN_NAMES: &[&str] = &[
    "localhost",
    "localhost.localdomain",
    "local",
    "broadcasthost",
    "ip6-localhost",
    "ip6-loopback",
    "ip6-localnet",
    "ip6-mcastprefix",
    "ip6-allnodes",
    "ip6-allrouters",
    "ip6-allhosts",
    "0.0.0.0",
];

#[derive(Default, FromYaml, JsonSchema)]
#[schemars(transform = crate::schema::mapping::<Self>)]
pub(super) struct ListFile {
    /// A list of hosts: plain, hosts-style or Squid dstdomain.
    #[yaml(required)]
    #[schemars(with = "String")]
    file: Option<Source>,
    /// Makes each name in the file cover all below it too.
    subdomains: bool,
}

impl ListFile {
    pub(super) fn is_form_of(entry: &Node) -> bool {
        Self::KEYS.iter().any(|key| entry.get(key).is_some())
    }

    /// Calls `add` with each entry of the file that `{file: ...}` names.
    pub(super) fn for_each_entry(
        reader: &mut Reader,
        node: &Node,
        add: impl FnMut(&mut Reader, &Node),
    ) {
        if let Some(Self {
            file: Some(source),
            subdomains,
        }) = Self::read(reader, node)
        {
            reader.read_source(source, |text, reader| {
                read_lines(reader, text, subdomains, add)
            });
        }
    }
}

fn read_lines(
    reader: &mut Reader,
    text: &str,
    with_subdomains: bool,
    mut add: impl FnMut(&mut Reader, &Node),
) {
    if text.lines().all(|line| words(line).next().is_none()) {
        reader.warn(&Node::part_of(text, text), "this file lists no host", "");
    }
    for line in text.lines() {
        let mut words = words(line).peekable();
        let Some(first) = words.next() else { continue };
        let is_hosts_line = is_address(first)
            && words.peek().is_some_and(|&next| {
                OWN_NAMES.contains(&next) || !is_address(next.split('/').next().unwrap_or(next))
            })
            && !line.split('#').next().unwrap_or(line).contains(',');
        let is_own = |word: &str| OWN_NAMES.iter().any(|own| own.eq_ignore_ascii_case(word));
        let first = Some(first).filter(|_| !is_hosts_line);
        for word in first
            .into_iter()
            .chain(words.filter(|word| !(is_hosts_line && is_own(word))))
        {
            let name = word.strip_prefix('.').unwrap_or(word);
            let entry = Node::part_of(text, name);
            let errors_before = reader.errors.len();
            add(reader, &entry);
            let has_subdomains = name.len() < word.len() || with_subdomains && is_bare_name(name);
            if has_subdomains && reader.errors.len() == errors_before {
                let value = Value::Text(format!("*.{name}").into());
                add(reader, &Node { value, ..entry });
            }
        }
    }
}

/// Spreadsheets add quotes and separators; `!` and `;` open comments in some block lists.
fn words(line: &str) -> impl Iterator<Item = &str> {
    let is_comment = line.trim_start().starts_with(['!', ';']);
    let content = if is_comment {
        ""
    } else {
        line.split('#').next().unwrap_or(line)
    };
    let is_separator =
        |c: char| c.is_whitespace() || matches!(c, ',' | ';' | '"' | '\'' | '\u{FEFF}');
    content.split(is_separator).filter(|word| !word.is_empty())
}

/// A link-local address in a hosts file may name its interface.
fn is_address(word: &str) -> bool {
    word.split('%')
        .next()
        .unwrap_or(word)
        .parse::<IpAddr>()
        .is_ok()
}

fn is_bare_name(entry: &str) -> bool {
    matches!(
        crate::Host::parse(crate::target::split_port(entry).0),
        Ok(crate::Host::Name(_))
    )
}
