//! The `clients` section: who may use a gateway, how each is known, and what it adds to the policy.

mod roster;

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::net::IpAddr;
use std::sync::Arc;

use sha2::{Digest, Sha256};

use crate::network::{HostIndex, HostPattern, Pattern};
use crate::policy::Policy;
use crate::presets::{self, TakesPresets};
use crate::quotas::Quotas;
use crate::reading::{Keys, Node, Objection, Place, Reader};
pub use roster::Roster;

const DEFAULT: &str = "default";
const KEYS: Keys = Keys::of(&[
    "token_sha256",
    "certificate",
    "source",
    "use",
    "network",
    "dlp",
    "credentials",
    "mcp",
    "quotas",
]);

/// One of a gateway's clients.
#[derive(Debug)]
pub struct Client {
    name: Arc<str>,
    position: usize,
    policy: Arc<Policy>,
    quotas: Quotas,
    place: Place,
    can_be_known: bool,
}

/// What a caller has shown of itself.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Claim {
    token: Option<TokenHash>,
    /// Whether the token may be no more than a user's name.
    is_login_name: bool,
    /// The names in a certificate that has been verified.
    pub certificate_names: Arc<[String]>,
    pub source: Option<IpAddr>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct TokenHash([u8; 32]);

/// Why a caller is none of the clients.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Stranger {
    #[error("the token is not that of any client")]
    WrongToken,
    #[error("the caller is none of the policy's clients")]
    Unknown,
}

/// Finds a client in time that does not grow with their number.
#[derive(Debug, Default)]
pub struct Clients {
    is_present: bool,
    all: Vec<Client>,
    by_name: HashMap<Arc<str>, usize>,
    by_token: HashMap<TokenHash, usize>,
    by_certificate: HashMap<String, usize>,
    by_source: HostIndex<usize>,
    sources: HashMap<String, usize>,
}

impl Client {
    pub fn name(&self) -> &Arc<str> {
        &self.name
    }

    /// Its place among [`Clients::all`].
    pub fn position(&self) -> usize {
        self.position
    }

    /// Its `network`, `dlp`, `credentials` and `mcp`, on top of the global ones.
    pub fn policy(&self) -> &Arc<Policy> {
        &self.policy
    }

    pub fn quotas(&self) -> Quotas {
        self.quotas
    }
}

impl Claim {
    /// Only the token's hash is kept and compared, so timing can tell nothing of a token.
    pub fn set_token(&mut self, token: &[u8]) {
        self.token = Some(TokenHash(Sha256::digest(token).into()));
    }

    /// A SOCKS login with no password, which Java sends unasked. It is taken for a token only
    /// where some client has one.
    pub fn set_login_name(&mut self, name: &[u8]) {
        self.set_token(name);
        self.is_login_name = true;
    }

    fn token_among(&self, clients: &Clients) -> Option<TokenHash> {
        self.token
            .filter(|_| !self.is_login_name || clients.any_has_token())
    }
}

impl TokenHash {
    /// Takes a whole line of sha256sum's output too.
    fn parse(text: &str) -> Option<Self> {
        let mut bytes = [0; 32];
        hex::decode_to_slice(text.trim_end_matches(['-', ' ']), &mut bytes).ok()?;
        Some(Self(bytes))
    }
}

impl std::fmt::Debug for TokenHash {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("TokenHash")
    }
}

impl Clients {
    /// Whether the policy has a `clients` section. An empty one admits nobody.
    pub fn is_present(&self) -> bool {
        self.is_present
    }

    pub fn all(&self) -> &[Client] {
        &self.all
    }

    pub fn named(&self, name: &str) -> Option<&Client> {
        self.by_name.get(name).map(|&position| &self.all[position])
    }

    pub fn any_has_token(&self) -> bool {
        !self.by_token.is_empty()
    }

    pub fn any_has_certificate(&self) -> bool {
        !self.by_certificate.is_empty()
    }

    /// Goes by the token, else the certificate, else the narrowest source range, else `default`.
    /// A wrong token is refused, so that a revoked one is noticed and not quietly demoted.
    pub fn identify(&self, claim: &Claim) -> Result<&Client, Stranger> {
        if let Some(token) = claim.token_among(self) {
            return Ok(&self.all[*self.by_token.get(&token).ok_or(Stranger::WrongToken)?]);
        }
        let certified = claim
            .certificate_names
            .iter()
            .find_map(|name| self.by_certificate.get(name));
        let by_source = || Some(self.by_source.matches(&claim.source?.into()).next()?.1);
        let position = certified
            .or_else(by_source)
            .or_else(|| self.by_name.get(DEFAULT));
        Ok(&self.all[*position.ok_or(Stranger::Unknown)?])
    }

    pub(crate) fn read(&mut self, node: &Node, reader: &mut Reader) {
        self.is_present = true;
        for (key, value) in reader.entries(node) {
            let Some(name) = reader.id(key) else { continue };
            let name = Arc::<str>::from(name.as_str());
            let position = *self.by_name.entry(name.clone()).or_insert(self.all.len());
            if position == self.all.len() {
                let (policy, quotas, place) =
                    (Arc::default(), Quotas::default(), reader.place(key));
                let can_be_known = &*name == DEFAULT;
                self.all.push(Client {
                    name,
                    position,
                    policy,
                    quotas,
                    place,
                    can_be_known,
                });
            }
            self.read_client(position, value, reader);
        }
    }

    fn read_client(&mut self, position: usize, node: &Node, reader: &mut Reader) {
        for (key, value) in reader.fields(node, &KEYS) {
            let client = &mut self.all[position];
            match (key, Arc::get_mut(&mut client.policy)) {
                ("quotas", _) => client.quotas.read(value, reader),
                ("use", Some(policy)) => presets::add(policy, value, reader),
                ("network" | "dlp" | "credentials" | "mcp", Some(policy)) => {
                    policy.read_section(key, value, reader)
                }
                _ => {
                    for item in reader.list(value) {
                        self.all[position].can_be_known = true;
                        let owner = self
                            .add_identity(position, key, item, reader)
                            .filter(|&owner| owner != position);
                        if let Some(owner) = owner {
                            let message = format!(
                                "this already identifies the client {}",
                                self.all[owner].name
                            );
                            reader.mistake(item, message, "give each client its own");
                        }
                    }
                }
            }
        }
    }

    /// Returns the client that the identity belongs to: the first that listed it.
    fn add_identity(
        &mut self,
        position: usize,
        kind: &str,
        node: &Node,
        reader: &mut Reader,
    ) -> Option<usize> {
        Some(*match kind {
            "token_sha256" => self
                .by_token
                .entry(read_token_hash(reader, node)?)
                .or_insert(position),
            "certificate" => self
                .by_certificate
                .entry(reader.text(node)?.to_owned())
                .or_insert(position),
            _ => {
                let range = Pattern::read(reader, node)?;
                if !matches!(range.host, HostPattern::Range(_)) || range.ports.is_some() {
                    reader.mistake(
                        node,
                        "a source is an address or a range",
                        "write it like 10.1.2.0/24",
                    );
                    return None;
                }
                match self.sources.entry(range.to_string()) {
                    Entry::Occupied(taken) => taken.into_mut(),
                    Entry::Vacant(free) => {
                        self.by_source.insert(range.host, position);
                        free.insert(position)
                    }
                }
            }
        })
    }

    /// Puts each client's rules on top of the global ones.
    pub(crate) fn finish(&mut self, global: &Policy, objections: &mut Vec<Objection>) {
        for client in &mut self.all {
            if !client.can_be_known {
                objections.push(Objection {
                    place: client.place.clone(),
                    message: format!("no caller could be the client {}", client.name),
                    fix: Some("give it `token_sha256`, `certificate` or `source`".into()),
                });
            }
            if let Some(policy) = Arc::get_mut(&mut client.policy) {
                policy.build_on(global, objections);
            }
        }
    }
}

fn read_token_hash(reader: &mut Reader, node: &Node) -> Option<TokenHash> {
    let text = reader.secret_text(node)?;
    let hash = TokenHash::parse(text);
    let fix = "give the token's hash, never the token: printf %s \"$TOKEN\" | sha256sum";
    if hash.is_none() {
        reader.mistake(node, "this is not a SHA-256 hash of 64 hex digits", fix);
    } else if hash == Some(TokenHash(Sha256::digest([]).into())) {
        reader.mistake(node, "this is the hash of an empty token", fix);
    }
    hash
}
