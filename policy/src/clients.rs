//! The `clients` section: who may use a gateway, how each is identified, and its own rules.

mod roster;

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;

use schemars::JsonSchema;
use sha2::{Digest, Sha256};

use crate::network::{HostIndex, HostPattern, Pattern};
use crate::parse::{FromYaml, Invalid, Mapping, Node, RawDiagnostic, Reader, Span, SpannedText};
use crate::policy::Policy;
use crate::quotas::Quotas;
use crate::rule_id::identifier;
pub use roster::Roster;

const DEFAULT: &str = "default";
/// The keys of a policy that a client may have too.
pub(crate) const POLICY_KEYS: &[&str] = &["use", "network", "dlp", "credentials", "mcp"];

/// A client's other keys.
#[derive(Default, FromYaml, JsonSchema)]
#[schemars(transform = crate::schema::mapping::<Self>)]
struct RawClient {
    /// The SHA-256 of the client's token, in hex; or a list, for rotation.
    #[yaml(read = read_secret)]
    token_sha256: Vec<SpannedText>,
    /// The common name, or a DNS or URI name, in the client's certificate.
    certificate: Vec<SpannedText>,
    /// The addresses or ranges that the client connects from.
    source: Vec<SpannedText>,
    /// How much the client may use the gateway.
    quotas: Quotas,
}

/// One of a gateway's clients.
#[derive(Debug)]
pub struct Client {
    name: Arc<str>,
    position: usize,
    policy: Arc<Policy>,
    quotas: Quotas,
    span: Span,
    has_identity: bool,
}

/// The evidence of its identity that a caller has presented.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct ClientEvidence {
    token: Option<TokenHash>,
    /// The token itself, if it has the shape of a JWT, whose signature has to be checked.
    jwt: Option<Jwt>,
    /// Whether the token may be no more than a user's name.
    is_login_name: bool,
    /// The names in a certificate that has been verified.
    pub certificate_names: Arc<[String]>,
    pub source: Option<IpAddr>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct TokenHash([u8; 32]);

#[derive(Clone, PartialEq, Eq)]
struct Jwt(Arc<[u8]>);

/// Why a caller could not be identified.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum IdentifyError {
    #[error("the token is not that of any client")]
    WrongToken,
    #[error("the caller is none of the policy's clients")]
    Unknown,
}

/// Finds a client in time that does not grow with their number.
#[derive(Debug, Default, JsonSchema)]
#[schemars(with = "HashMap<String, RawClient>")]
pub struct Clients {
    is_present: bool,
    all: Vec<Client>,
    by_name: HashMap<Arc<str>, usize>,
    by_token: HashMap<TokenHash, usize>,
    by_certificate: HashMap<String, usize>,
    /// With the length of each range's prefix.
    by_source: HostIndex<(usize, u8)>,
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

impl ClientEvidence {
    /// Only the token's hash is kept and compared, so timing can tell nothing of a token.
    pub fn set_token(&mut self, token: &[u8]) {
        self.token = Some(TokenHash(Sha256::digest(token).into()));
        self.jwt = (token.starts_with(b"ey") && token.contains(&b'.')).then(|| Jwt(token.into()));
    }

    pub fn token_hash(&self) -> Option<[u8; 32]> {
        Some(self.token?.0)
    }

    pub fn expose_jwt(&self) -> Option<&[u8]> {
        Some(&self.jwt.as_ref()?.0)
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

impl std::fmt::Debug for Jwt {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Jwt")
    }
}

impl Clients {
    /// Whether callers must be identified: the policy has `clients` or `roles`. An empty `clients`
    /// admits nobody.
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
    pub fn identify(&self, claim: &ClientEvidence) -> Result<&Client, IdentifyError> {
        if let Some(token) = claim.token_among(self) {
            return Ok(&self.all[*self.by_token.get(&token).ok_or(IdentifyError::WrongToken)?]);
        }
        let position = self.find_without_token(claim).map(|(position, _)| position);
        let position = position.or_else(|| self.by_name.get(DEFAULT).copied());
        Ok(&self.all[position.ok_or(IdentifyError::Unknown)?])
    }

    /// How exactly one of these clients fits the caller, as the length of a source's prefix. A token or
    /// a certificate is more exact than any source.
    pub fn exactness(&self, claim: &ClientEvidence) -> Option<u8> {
        let by_token = claim.token_among(self).map(|_| u8::MAX);
        by_token.or_else(|| Some(self.find_without_token(claim)?.1))
    }

    fn find_without_token(&self, claim: &ClientEvidence) -> Option<(usize, u8)> {
        let mut names = claim.certificate_names.iter();
        let certified = names.find_map(|name| Some((*self.by_certificate.get(name)?, u8::MAX)));
        certified.or_else(|| Some(*self.by_source.matches(&claim.source?.into()).next()?.1))
    }

    pub(crate) fn require_identity(&mut self) {
        self.is_present = true;
    }

    pub(crate) fn add(&mut self, reader: &mut Reader, node: &Node) {
        self.is_present = true;
        let keys = [RawClient::KEYS, POLICY_KEYS].concat();
        for (key, value) in reader.entries(node) {
            let Some(name) = reader.scalar(key, identifier).map(Arc::<str>::from) else {
                continue;
            };
            let position = *self.by_name.entry(name.clone()).or_insert(self.all.len());
            if position == self.all.len() {
                self.all.push(Client {
                    has_identity: &*name == DEFAULT,
                    name,
                    position,
                    policy: Arc::default(),
                    quotas: Quotas::default(),
                    span: reader.span(key),
                });
            }
            let client = &mut self.all[position];
            let mut raw = RawClient {
                quotas: client.quotas,
                ..RawClient::default()
            };
            for (key, value) in reader.fields(value, &keys) {
                match Arc::get_mut(&mut client.policy).filter(|_| POLICY_KEYS.contains(&key)) {
                    Some(policy) => policy.merge_key(key, reader, value),
                    None => raw.merge_key(key, reader, value),
                }
            }
            client.quotas = raw.quotas;
            self.add_identities(position, &raw, reader);
        }
    }

    /// An identity belongs to the first client that lists it.
    fn add_identities(&mut self, position: usize, raw: &RawClient, reader: &mut Reader) {
        let mut owners = Vec::new();
        for text in &raw.token_sha256 {
            let hash = reader.compile(text, token_hash);
            owners.push((
                text,
                hash.map(|hash| *self.by_token.entry(hash).or_insert(position)),
            ));
        }
        for text in &raw.certificate {
            let entry = self.by_certificate.entry(text.as_str().trim().to_owned());
            owners.push((text, Some(*entry.or_insert(position))));
        }
        for text in &raw.source {
            let owner = reader.compile(text, source_range).map(|(range, length)| {
                *self.sources.entry(range.to_string()).or_insert_with(|| {
                    self.by_source.insert(range.host, (position, length));
                    position
                })
            });
            owners.push((text, owner));
        }
        self.all[position].has_identity |= !owners.is_empty();
        for (text, owner) in owners {
            if let Some(owner) = owner.filter(|&owner| owner != position) {
                let message = format!(
                    "this already identifies the client {}",
                    self.all[owner].name
                );
                (reader.errors).push(text.span.diagnostic(message, "give each client its own"));
            }
        }
    }

    /// Puts each client's rules on top of the global ones.
    pub(crate) fn finish(&mut self, global: &Policy, errors: &mut Vec<RawDiagnostic>) {
        for client in &mut self.all {
            if !client.has_identity {
                let message = format!("no caller could be the client {}", client.name);
                let fix = "give it `token_sha256`, `certificate` or `source`";
                errors.push(client.span.diagnostic(message, fix));
            }
            if let Some(policy) = Arc::get_mut(&mut client.policy) {
                policy.build_on(global, errors);
            }
        }
    }
}

fn read_secret(reader: &mut Reader, node: &Node) -> Option<SpannedText> {
    SpannedText::read(reader.secret(node), node)
}

fn token_hash(text: &str) -> Result<TokenHash, Invalid> {
    let fix = "give the token's hash, never the token: printf %s \"$TOKEN\" | sha256sum";
    let message = match TokenHash::parse(text) {
        None => "this is not a SHA-256 hash of 64 hex digits",
        Some(hash) if hash.0[..] == Sha256::digest([])[..] => "this is the hash of an empty token",
        Some(hash) => return Ok(hash),
    };
    Err(Invalid::new(message, fix))
}

/// Also gives the length of its prefix.
fn source_range(text: &str) -> Result<(Pattern, u8), Invalid> {
    let range = Pattern::parse(text)?;
    let (&HostPattern::Range(addresses), None) = (&range.host, &range.ports) else {
        let fix = "write it like 10.1.2.0/24";
        return Err(Invalid::new("a source is an address or a range", fix));
    };
    Ok((range, addresses.prefix_len()))
}
