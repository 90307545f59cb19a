//! Host lists kept in files of their own: plain, hosts-style, or Squid's dstdomain.

use std::net::IpAddr;

use crate::reading::{Keys, Node, Reader, Value};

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

pub(super) const KEYS: Keys = Keys::of(&["file", "subdomains"]);

/// Hands `add` each entry of the file that `{file: ...}` names.
pub(super) fn read(node: &Node, reader: &mut Reader, mut add: impl FnMut(&Node, &mut Reader)) {
    let (mut file, mut with_subdomains) = (None, false);
    for (key, value) in reader.fields(node, &KEYS) {
        match key {
            "file" => file = reader.open(value),
            _ => with_subdomains = reader.switch(value).unwrap_or_default(),
        }
    }
    reader.require(node, &["file"]);
    let Some((path, source)) = file else { return };
    reader.read_source(source, &path.with_file_name(""), |text, reader| {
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
                let mistakes_before = reader.objections.len();
                add(&entry, reader);
                let has_subdomains =
                    name.len() < word.len() || with_subdomains && is_bare_name(name);
                if has_subdomains && reader.objections.len() == mistakes_before {
                    let value = Value::Text(format!("*.{name}").into());
                    add(&Node { value, ..entry }, reader);
                }
            }
        }
    });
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
