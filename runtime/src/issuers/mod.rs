//! Makes a client of a caller who presents a JWT from one of the policy's `issuers`. A token is verified
//! once. It then stands in the proxy's directory until it expires, or its key or its entry is withdrawn.

mod keys;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use egressd_policy::{Issuer, Policy};
use egressd_proxy::{Directory, Enrolment, Proof, Unverified};
use egressd_sandbox_launch::Variables;
use jsonwebtoken::{Header, Validation};
use parking_lot::Mutex;
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

use self::keys::{Key, KeySet};

/// By so much an issuer's clock may be ahead.
const CLOCK_SKEW: Duration = Duration::from_secs(60);
const MAX_TOKEN_BYTES: usize = 16 << 10;
const MAX_NAME_BYTES: usize = 256;
/// The tokens and sources that may hold at once: in all, and for one name.
const MAX_PROOFS: (usize, usize) = (1_000_000, 10_000);

type Claims = Map<String, Value>;

/// The issuers of one policy, ready to come into force.
#[derive(Clone, Default)]
pub(crate) struct Trusted(Arc<[Entry]>);

struct Entry {
    issuer: Issuer,
    keys: Arc<KeySet>,
}

/// Cheap to clone.
#[derive(Clone)]
pub(crate) struct Issuers {
    /// Held while the directory is changed, so that nothing is added under a key that has just gone.
    trusted: Arc<Mutex<Trusted>>,
    directory: Directory,
}

impl Trusted {
    /// Reads the files of keys. It fetches nothing.
    pub(crate) fn of(policy: &Arc<Policy>, environment: &Variables) -> Result<Self> {
        let mut entries = Vec::<Entry>::new();
        for issuer in policy.issuers() {
            let place = |it: &Issuer| (it.url.clone(), it.jwks_file.clone(), it.token_file.clone());
            let keys = match entries.iter().find(|it| place(&it.issuer) == place(issuer)) {
                Some(twin) => twin.keys.clone(),
                None => KeySet::new(issuer, policy, environment)?.into(),
            };
            let issuer = issuer.clone();
            entries.push(Entry { issuer, keys });
        }
        Ok(Self(entries.into()))
    }

    fn vouchers(&self) -> HashSet<Arc<str>> {
        let of_entry =
            |entry: &Entry| Vec::from_iter(entry.keys.keys().iter().map(|it| entry.voucher(it)));
        self.0.iter().flat_map(of_entry).collect()
    }
}

impl Issuers {
    pub(crate) fn new(directory: Directory) -> Self {
        Self {
            trusted: Arc::default(),
            directory,
        }
    }

    /// Cuts the clients of an entry that is changed or gone. The others stay.
    pub(crate) fn trust(&self, next: Trusted) {
        let mut trusted = self.trusted.lock();
        for entry in &*next.0 {
            trusted
                .0
                .iter()
                .for_each(|was| entry.keys.inherit(&was.keys));
        }
        let had_any = !std::mem::replace(&mut *trusted, next).0.is_empty();
        drop(trusted);
        if had_any {
            self.withdraw_the_unvouched();
        }
    }

    pub(crate) fn refresh_what_is_due(&self) {
        for entry in self.entries().iter().filter(|entry| entry.keys.is_due()) {
            tokio::spawn(self.fetch(entry));
        }
    }

    /// Whether each issuer's keys could be fetched at the last try.
    pub(crate) fn health(&self) -> BTreeMap<String, bool> {
        let health = |entry: &Entry| (entry.issuer.url.clone(), entry.keys.is_up());
        self.entries().iter().map(health).collect()
    }

    /// The first entry that accepts the token gives the role. No reason quotes the token.
    pub(crate) async fn admit(
        &self,
        token: &[u8],
        hash: [u8; 32],
        is_taken: impl Fn(&str) -> bool,
    ) -> Result<(), Unverified> {
        let decoded = (token.len() <= MAX_TOKEN_BYTES)
            .then(|| jsonwebtoken::dangerous::insecure_decode::<Claims>(token).ok());
        let unchecked = decoded
            .flatten()
            .ok_or_else(|| refused("is not a signed JWT"))?;
        let (header, claims, entries) = (unchecked.header, unchecked.claims, self.entries());
        let is_its_issuer =
            |entry: &&Entry| claims.get("iss").is_some_and(|it| *it == entry.issuer.url);
        let mut refusal = None;
        for entry in entries.iter().filter(is_its_issuer) {
            // Checked first, so that only a token that would count can have keys fetched.
            let (name, expires) = match entry.terms_of(&claims) {
                Ok(terms) => terms,
                Err(why) => {
                    refusal.get_or_insert(why);
                    continue;
                }
            };
            let voucher = self.verify(entry, token, &header).await?;
            let (trusted, (in_all, of_name)) =
                (self.trusted.lock(), self.directory.count_proofs(&name));
            if is_taken(&name) {
                return Err(refused("has the name of another client"));
            } else if in_all >= MAX_PROOFS.0 || of_name >= MAX_PROOFS.1 {
                return Err(Unverified::Unavailable("too many tokens are in use".into()));
            } else if !trusted.vouchers().contains(&voucher) {
                return Err(Unverified::Unavailable(
                    "the issuer's entry or keys have just changed".into(),
                ));
            }
            let enrolment = Enrolment {
                name: name.into(),
                id: entry.issuer.role.clone(),
                role: entry.issuer.role.clone(),
                allow: Vec::new(),
            };
            (self.directory).add(enrolment, Proof::Token(hash), Some(expires), Some(voucher));
            return Ok(());
        }
        Err(refusal.unwrap_or_else(|| refused("is from none of the policy's issuers")))
    }

    /// Gives what vouches for the token. A key that is not known may be a new one, so the keys are fetched.
    async fn verify(
        &self,
        entry: &Entry,
        token: &[u8],
        header: &Header,
    ) -> Result<Arc<str>, Unverified> {
        let fits = |key: &&Key| header.kid.is_none() || key.id.is_none() || key.id == header.kid;
        if !entry.keys.keys().iter().any(|key| fits(&key)) {
            self.fetch(entry).await;
        }
        // Only the signature is left to the library, which also ties the algorithm to the kind of key.
        let mut only_signature = Validation::new(header.alg);
        only_signature.required_spec_claims.clear();
        (only_signature.validate_exp, only_signature.validate_aud) = (false, false);
        let has_signed = |key: &&Key| {
            jsonwebtoken::decode::<Claims>(token, &key.public, &only_signature).is_ok()
        };
        match entry.keys.keys().iter().filter(fits).find(has_signed) {
            Some(key) => Ok(entry.voucher(key)),
            None if entry.keys.is_up() => Err(refused("is not signed with a key of its issuer's")),
            None => Err(Unverified::Unavailable(
                "the keys of the token's issuer cannot be fetched".into(),
            )),
        }
    }

    fn fetch(&self, entry: &Entry) -> impl Future<Output = ()> + use<> {
        let (issuers, keys, before) = (self.clone(), entry.keys.clone(), entry.keys.keys());
        keys.clone().fetch(move || {
            let now = keys.keys();
            let stays = |old: &Key| now.iter().any(|new| new.fingerprint == old.fingerprint);
            if !before.iter().all(stays) {
                issuers.withdraw_the_unvouched();
            }
        })
    }

    fn withdraw_the_unvouched(&self) {
        let trusted = self.trusted.lock();
        let valid = trusted.vouchers();
        self.directory.withdraw(|voucher| !valid.contains(voucher));
    }

    fn entries(&self) -> Arc<[Entry]> {
        self.trusted.lock().0.clone()
    }
}

impl Entry {
    /// Stands for this entry's terms together with one key.
    fn voucher(&self, key: &Key) -> Arc<str> {
        let hash = Sha256::new_with_prefix(&key.fingerprint).chain_update(self.issuer.terms());
        hex::encode(&hash.finalize()[..16]).into()
    }

    /// The client's name and the token's end, if the claims are as this entry wants them.
    fn terms_of(&self, claims: &Claims) -> Result<(String, SystemTime), Unverified> {
        let (issuer, now) = (&self.issuer, SystemTime::now());
        let time = |name| {
            let since = Duration::try_from_secs_f64(claims.get(name)?.as_f64()?).ok()?;
            SystemTime::UNIX_EPOCH.checked_add(since)
        };
        let expires = match issuer.lifetime {
            Some(lifetime) => time("iat").and_then(|issued| issued.checked_add(lifetime)),
            None => time("exp"),
        };
        let expires = expires.ok_or_else(|| refused("does not say how long it holds"))?;
        let is_for_us = match claims.get("aud") {
            Some(Value::Array(all)) => all.iter().any(|one| *one == issuer.audience),
            one => one.is_some_and(|one| *one == issuer.audience),
        };
        if expires <= now {
            return Err(refused("has expired"));
        } else if time("nbf")
            .max(time("iat"))
            .is_some_and(|start| start > now + CLOCK_SKEW)
        {
            return Err(refused("is not valid yet"));
        } else if !is_for_us {
            return Err(refused(format_args!(
                "is not for the audience {}",
                issuer.audience
            )));
        } else if let Some(claim) = issuer.unmet_claim(claims) {
            return Err(refused(format_args!(
                "lacks a `{claim}` that the policy accepts"
            )));
        }
        let is_name = |name: &String| {
            (1..=MAX_NAME_BYTES).contains(&name.len()) && !name.contains(char::is_control)
        };
        let nameless = || {
            refused(format_args!(
                "has no `{}` to name its client",
                issuer.name_claim()
            ))
        };
        Ok((
            issuer
                .name_in(claims)
                .filter(is_name)
                .ok_or_else(nameless)?,
            expires,
        ))
    }
}

fn refused(fault: impl std::fmt::Display) -> Unverified {
    Unverified::Refused(format!("the token {fault}"))
}
