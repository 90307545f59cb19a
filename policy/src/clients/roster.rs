//! Whom a policy's files list as clients. It is read apart from all else in them, so that no
//! mistake elsewhere can hold up a revocation. It only ever narrows a policy that is in force.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ipnet::IpNet;

use super::{Client, ClientEvidence, Clients, DEFAULT, TokenHash};
use crate::parse::resolve;
use crate::syntax::{Node, Value, decode, parse};
use crate::{Conversion, MAX_POLICY_BYTES};

/// The policy's own file, and as many as it may name.
const MAX_FILES: usize = 257;

#[derive(Default)]
pub struct Roster {
    clients: HashMap<String, Identities>,
    /// Every word of the files that cannot be parsed, taken for whatever it could be.
    loose: Identities,
}

#[derive(Default)]
struct Identities {
    tokens: HashSet<TokenHash>,
    names: HashSet<String>,
    sources: Vec<IpNet>,
}

impl Roster {
    /// Reads `file` and those that it extends. One that is missing or closed to us lists nobody.
    /// `included` has the files that the policy in force was made from.
    pub fn read(
        file: &Path,
        included: &[PathBuf],
        convert: impl Fn(&str) -> Option<Conversion>,
    ) -> io::Result<Self> {
        let (mut roster, mut seen) = (Self::default(), HashSet::new());
        let mut pending = vec![file.to_owned()];
        while let Some(path) = pending.pop() {
            let real = path.canonicalize().unwrap_or_else(|_| path.clone());
            if seen.len() >= MAX_FILES || !seen.insert(real) {
                continue;
            }
            let content = read_or_empty(&path)?;
            let lossy = |_| String::from_utf8_lossy(&content).into_owned();
            let text = decode(content.clone()).unwrap_or_else(lossy);
            let conversion = convert(&text);
            let yaml = match &conversion {
                None => Some(&text),
                Some(other) => other.errors.is_empty().then_some(&other.yaml),
            };
            match yaml.and_then(|yaml| parse(yaml).ok()) {
                Some(document) if !matches!(document.value, Value::Text(_) | Value::List(_)) => {
                    roster.add_clients(&document);
                    pending.extend(
                        texts(&document, "extends")
                            .map(|name| resolve(&path.with_file_name(""), name)),
                    );
                }
                _ => {
                    roster.add_words(&text);
                    let is_named = |file: &&PathBuf| {
                        let name = file.file_name().unwrap_or_default();
                        words(&text).any(|word| Path::new(word).ends_with(name))
                    };
                    pending.extend(included.iter().filter(is_named).cloned());
                }
            }
        }
        Ok(roster)
    }

    /// That of a policy without mistakes.
    pub fn of(clients: &Clients) -> Self {
        let mut all: Vec<_> = clients.all.iter().map(|_| Identities::default()).collect();
        for (token, &position) in &clients.by_token {
            all[position].tokens.insert(*token);
        }
        for (name, &position) in &clients.by_certificate {
            all[position].names.insert(name.clone());
        }
        for (source, &position) in &clients.sources {
            all[position].sources.extend(range(source));
        }
        let names = clients.all.iter().map(|client| client.name.to_string());
        Self {
            clients: names.zip(all).collect(),
            loose: Identities::default(),
        }
    }

    /// Whether a caller whom `in_force` takes for `client` is still listed as that client.
    pub fn admits(&self, in_force: &Clients, client: &Client, claim: &ClientEvidence) -> bool {
        self.entries(&client.name).any(|listed| {
            if let Some(token) = claim.token_among(in_force) {
                return listed.tokens.contains(&token);
            }
            let is_inside = |address: IpAddr| {
                let holds = |range: &IpNet| range.contains(&address.to_canonical());
                listed.sources.iter().any(holds)
            };
            (claim.certificate_names.iter()).any(|name| listed.has_name(name))
                || claim.source.is_some_and(is_inside)
                || &*client.name == DEFAULT
        })
    }

    /// The clients of `before` that are gone. One whose name is listed with none of its tokens,
    /// certificates or sources has been replaced by another.
    pub fn departed(&self, before: &Clients) -> HashSet<Arc<str>> {
        let earlier = Self::of(before).clients.into_iter();
        earlier
            .filter(|(name, was)| {
                !self.entries(name).any(|now| {
                    name == DEFAULT
                        || was.tokens.iter().any(|token| now.tokens.contains(token))
                        || was.names.iter().any(|name| now.has_name(name))
                        || was.sources.iter().any(|range| now.sources.contains(range))
                })
            })
            .map(|(name, _)| name.into())
            .collect()
    }

    fn entries(&self, client: &str) -> impl Iterator<Item = &Identities> {
        let loose = self.loose.names.contains(client).then_some(&self.loose);
        self.clients.get(client).into_iter().chain(loose)
    }

    fn add_clients(&mut self, document: &Node) {
        for (name, client) in values(document, "clients").flat_map(pairs) {
            let name = name.as_text().unwrap_or_default().trim();
            let listed = self.clients.entry(name.to_owned()).or_default();
            let tokens = texts(client, "token_sha256").filter_map(TokenHash::parse);
            listed.tokens.extend(tokens);
            let names = texts(client, "certificate").map(str::to_owned);
            listed.names.extend(names);
            let sources = texts(client, "source").filter_map(range);
            listed.sources.extend(sources);
        }
    }

    fn add_words(&mut self, text: &str) {
        let mut words = words(text).peekable();
        while let Some(word) = words.next() {
            // This is `network.default`, not the client.
            if word == DEFAULT && matches!(words.peek(), Some(&("allow" | "deny" | "ask"))) {
                continue;
            }
            self.loose.tokens.extend(TokenHash::parse(word));
            self.loose.sources.extend(range(word));

            self.loose.names.insert(word.to_owned());
        }
    }
}

impl Identities {
    /// A common name may hold spaces, at which a file that cannot be parsed has been split.
    fn has_name(&self, name: &str) -> bool {
        let mut parts = words(name).peekable();
        self.names.contains(name)
            || parts.peek().is_some() && parts.all(|part| self.names.contains(part))
    }
}

/// The words outside comments. A key loses its colon, but an address such as `fd00::` keeps both.
fn words(text: &str) -> impl Iterator<Item = &str> {
    let starts_comment = |word: &&str| word.starts_with('#') || word.starts_with("//");
    text.lines()
        .flat_map(move |line| {
            line.split_whitespace()
                .take_while(move |word| !starts_comment(word))
        })
        .flat_map(|word| word.split([',', '[', ']', '{', '}', '"', '\'']))
        .map(|word| match word.strip_suffix(':') {
            Some(key) if !key.ends_with(':') => key,
            _ => word,
        })
        .filter(|word| !word.is_empty())
}

fn range(text: &str) -> Option<IpNet> {
    let text = text.replace(['[', ']'], "");
    let address = |_| Some(text.parse::<IpAddr>().ok()?.to_canonical().into());
    text.parse()
        .map_or_else(address, |range: IpNet| Some(range.trunc()))
}

fn pairs<'n, 't>(node: &'n Node<'t>) -> &'n [(Node<'t>, Node<'t>)] {
    match &node.value {
        Value::Map(entries) => entries,
        _ => &[],
    }
}

/// More than one, if the key is given twice.
fn values<'n, 't>(node: &'n Node<'t>, key: &'n str) -> impl Iterator<Item = &'n Node<'t>> {
    let is_key = move |name: &str| name.trim().eq_ignore_ascii_case(key);
    let entries = pairs(node).iter();
    entries.filter_map(move |(name, value)| name.as_text().is_some_and(is_key).then_some(value))
}

/// The items of the list under `key`, or its lone value.
fn texts<'n, 't>(node: &'n Node<'t>, key: &'n str) -> impl Iterator<Item = &'n str> {
    values(node, key)
        .flat_map(Node::items)
        .filter_map(|item| Some(item.as_text()?.trim()))
}

/// Fails only where trying again may help, as when descriptors have run out.
fn read_or_empty(path: &Path) -> io::Result<Vec<u8>> {
    let mut content = Vec::new();
    // Opening a pipe would wait for ever.
    if path.is_file() {
        match File::open(path) {
            Ok(file) => {
                _ = file
                    .take(MAX_POLICY_BYTES as u64)
                    .read_to_end(&mut content)?
            }
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {}
            Err(error) => return Err(error),
        }
    }
    Ok(content)
}
