//! Clients that are made at run time: what may be asked for, and what is stored of each.

use std::net::IpAddr;
use std::time::{Duration, SystemTime};

use anyhow::{Context as _, Result, anyhow, ensure};
use egressd_fleet::records::{Change, Conflict, Record, milliseconds};
use egressd_policy::{Loader, Policy, check_client_name};
use egressd_proxy::{Enrolment, Proof};
use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use utoipa::ToSchema;

use crate::keys;
use crate::units::{parse_lifetime, rfc3339};

pub const KIND: &str = "client";
/// The one record in which gateways say which roles their policy has.
pub const OUTLINE: &str = "outline";

const DEFAULT_LIFETIME: Duration = Duration::from_hours(24);
const MAX_HOSTS: usize = 256;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewClient {
    #[schema(example = "vm-17")]
    pub name: String,
    /// One of the policy's `roles`.
    pub role: String,
    /// How long it lasts, like `30m`, `7d` or `never`. A day by default.
    #[schema(example = "2h")]
    pub ttl: Option<String>,
    /// Further hosts, each of which the role's `may_allow` covers.
    #[serde(default)]
    pub allow: Vec<String>,
    /// The address or range that it connects from. Without one, it gets a token.
    pub source: Option<String>,
}

/// A client that was made at run time.
#[derive(Serialize, ToSchema)]
pub struct Client {
    pub name: String,
    pub role: String,
    pub allow: Vec<String>,
    pub source: Option<String>,
    #[schema(format = DateTime)]
    pub created_at: String,
    /// Null if it lasts until it is removed.
    #[schema(format = DateTime)]
    pub expires_at: Option<String>,
    /// Who made it.
    pub by: String,
    /// Only when it is made. Nothing but its hash is kept.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Stored {
    id: String,
    pub(super) role: String,
    pub(super) allow: Vec<String>,
    token_sha256: Option<String>,
    created_at: String,
    pub(super) by: String,
}

/// What a new client is checked against.
pub struct Terms<'t> {
    pub policy: &'t Policy,
    /// The names of the policy's own clients.
    pub is_taken: &'t dyn Fn(&str) -> bool,
}

impl NewClient {
    /// Gives the client with its token, and the changes that store it.
    pub fn prepare(self, terms: &Terms, by: &str) -> Result<(Client, Vec<Change>)> {
        let Self { name, role, .. } = &self;
        check_client_name(name).map_err(|why| anyhow!("{name:?} cannot name a client: {why}"))?;
        ensure!(
            !(terms.is_taken)(name),
            "the policy has a client named {name}"
        );
        let roles = terms.policy.roles();
        let rules = roles.named(role).with_context(|| match roles.is_empty() {
            true => format!("the policy has no `roles`; add one named {role:?}"),
            false => {
                let names = Vec::from_iter(roles.names()).join(", ");
                format!("the policy has no role {role:?}; it has {names}")
            }
        })?;
        ensure!(
            self.allow.len() <= MAX_HOSTS,
            "a client has at most {MAX_HOSTS} hosts of its own"
        );
        for entry in &self.allow {
            rules.permit_host(entry)?;
        }
        let lifetime = match self.ttl.as_deref() {
            None => Some(DEFAULT_LIFETIME),
            Some("never") => None,
            Some(text) => {
                Some(parse_lifetime(text).map_err(|why| anyhow!("the ttl is wrong: {why}"))?)
            }
        };
        let source = self.source.as_deref().map(parse_source).transpose()?;
        let token = format!("egressd_{}", hex::encode(keys::random::<20>()?));
        let (token, now) = (source.is_none().then_some(token), SystemTime::now());
        let stored = Stored {
            id: hex::encode(keys::random::<8>()?),
            token_sha256: token.as_ref().map(|it| hex::encode(Sha256::digest(it))),
            role: self.role,
            allow: self.allow,
            created_at: rfc3339(now),
            by: by.into(),
        };
        let record = Record {
            kind: KIND.into(),
            name: self.name,
            claim: source.map(|range| range.to_string()),
            expires: lifetime.map(|time| milliseconds(now + time)),
            body: serde_json::to_string(&stored)?,
            ..Record::default()
        };
        // Nothing that an earlier client of this name was granted passes to this one.
        let (owner, by) = (record.name.clone(), by.into());
        let client = Client {
            token,
            ..Client::new(&record, stored)
        };
        Ok((
            client,
            vec![Change::Create(record), Change::EndOwned { owner, by }],
        ))
    }
}

pub fn removal(name: &str, by: &str) -> Vec<Change> {
    let (owner, by) = (name.to_owned(), by.to_owned());
    let end = Change::End {
        kind: KIND,
        name: name.into(),
        by: by.clone(),
    };
    vec![end, Change::EndOwned { owner, by }]
}

/// Why the client `name` cannot be made or removed.
pub fn describe_conflict(name: &str, conflict: &Conflict) -> String {
    match conflict {
        Conflict::Taken(holder) if holder == name => {
            format!("there is a client named {name} already; remove it first")
        }
        Conflict::Taken(holder) => {
            format!("the client {holder} has this source already; remove it first")
        }
        Conflict::Missing => format!(
            "no client named {name:?} was made at run time; one of the policy's, or of an issuer's, can be stopped"
        ),
    }
}

fn parse_source(text: &str) -> Result<IpNet> {
    let address = |_| Some(text.parse::<IpAddr>().ok()?.to_canonical().into());
    let range = text.parse().map_or_else(address, Some::<IpNet>);
    let range = range
        .with_context(|| format!("{text:?} is not an address, or a range like 10.1.2.0/24"))?;
    ensure!(
        range == range.trunc(),
        "{text} is an address within a range; give {} for the one machine, or {} for all",
        range.addr(),
        range.trunc()
    );
    Ok(range)
}

impl Client {
    pub fn of(record: &Record) -> Option<Self> {
        Some(Self::new(record, Stored::of(record)?))
    }

    fn new(record: &Record, stored: Stored) -> Self {
        Self {
            name: record.name.clone(),
            role: stored.role,
            allow: stored.allow,
            source: record.claim.clone(),
            created_at: stored.created_at,
            expires_at: record.expiry().map(rfc3339),
            by: stored.by,
            token: None,
        }
    }
}

impl Stored {
    pub(super) fn of(record: &Record) -> Option<Self> {
        serde_json::from_str(&record.body).ok()
    }

    pub(super) fn enrolment(&self, record: &Record) -> Option<(Enrolment, Proof)> {
        let proof = match &self.token_sha256 {
            Some(hash) => Proof::Token(hex::decode(hash).ok()?.try_into().ok()?),
            None => Proof::Source(record.claim.as_ref()?.parse().ok()?),
        };
        let enrolment = Enrolment {
            name: record.name.as_str().into(),
            id: self.id.clone(),
            role: self.role.clone(),
            allow: self.allow.clone(),
        };
        Some((enrolment, proof))
    }
}

/// Lets `egressd client add` check a new client on a machine that lacks the policy.
pub(super) fn outline(policy: &Policy) -> Record {
    let clients = policy.clients().all().iter().map(|client| &**client.name());
    let body = json!({"policy": policy.roles().outline(), "clients": Vec::from_iter(clients)});
    Record {
        kind: OUTLINE.into(),
        name: "policy".into(),
        body: body.to_string(),
        ..Record::default()
    }
}

/// The roles of the policy that a gateway last brought into force, and the names of its clients.
pub fn read_outline(record: &Record) -> Result<(Policy, Vec<String>)> {
    let mut body: Value = serde_json::from_str(&record.body)?;
    let policy = Loader::new().file("the gateway's roles", body["policy"].to_string());
    Ok((
        policy.load()?,
        serde_json::from_value(body["clients"].take())?,
    ))
}
