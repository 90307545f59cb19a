//! The clients that are made while the proxy runs, each with one of the policy's roles. Adding or
//! removing one touches no other client, and wakes only its own connections.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant, SystemTime};

use egressd_policy::ClientEvidence;
use futures_util::future::BoxFuture;
use ipnet::IpNet;
use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;

use super::ClientContext;
use crate::quota::Allowances;

/// What a client has spent is kept this long after it has gone, so that an issuer's next token for it
/// refills no quota.
const ACCOUNT_KEPT: Duration = Duration::from_hours(24);
const ACCOUNT_SWEEP: Duration = Duration::from_secs(60);

/// Who a client is.
pub struct Enrolment {
    pub name: Arc<str>,
    /// Tells it from other clients that had or have its name.
    pub id: String,
    pub role: String,
    /// Further hosts. One counts only while the role's `may_allow` covers it.
    pub allow: Vec<String>,
}

/// What a caller shows to be taken for a client.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Proof {
    /// The token's SHA-256.
    Token([u8; 32]),
    Source(IpNet),
}

/// Why a caller who is not in the directory stays out of it.
pub enum Unverified {
    Refused(String),
    /// Whoever could tell does not answer.
    Unavailable(String),
}

/// Looks for an unknown caller elsewhere, and adds it to the directory if it is a client.
pub type Lookup =
    Arc<dyn Fn(ClientEvidence) -> BoxFuture<'static, Result<(), Unverified>> + Send + Sync>;

/// Cheap to clone.
#[derive(Clone)]
pub struct Directory(Arc<Shared>);

struct Shared {
    tables: RwLock<Tables>,
    lookup: Mutex<Option<Lookup>>,
    allowances: Allowances,
}

#[derive(Default)]
struct Tables {
    passes: HashMap<Proof, Arc<Pass>>,
    by_name: HashMap<Arc<str>, Vec<Arc<Pass>>>,
    /// Every length of prefix that a source has had.
    lengths: BTreeSet<u8>,
    expiries: BTreeSet<(SystemTime, Proof)>,
    /// The accounts of clients that have gone, and since when.
    retired: HashMap<Arc<str>, Instant>,
    swept_at: Option<Instant>,
}

pub(crate) struct Member {
    pub(super) enrolment: Enrolment,
    /// Made at its first connection, and again under each new policy.
    pub(super) context: Mutex<Option<Arc<ClientContext>>>,
}

/// One proof of one client, for as long as it holds.
pub(crate) struct Pass {
    pub(super) member: Arc<Member>,
    proof: Proof,
    expires: Option<SystemTime>,
    /// Who vouches for it, if an issuer does.
    voucher: Option<Arc<str>>,
    has_ended: AtomicBool,
    ending: Notify,
}

impl Enrolment {
    /// The name under which its quotas are counted. No client of a policy has a space in its name.
    pub(super) fn account(&self) -> Arc<str> {
        format!("{} {}", self.name, self.id).into()
    }
}

impl Pass {
    pub(crate) async fn ended(&self) {
        let ending = self.ending.notified();
        if !self.has_ended.load(SeqCst) {
            ending.await;
        }
    }

    pub(crate) fn is_of(&self, context: &ClientContext) -> bool {
        let own = self.member.context.lock();
        (own.as_ref()).is_some_and(|own| Arc::ptr_eq(&own.state, &context.state))
    }
}

impl Directory {
    pub(crate) fn new(allowances: Allowances) -> Self {
        Self(Arc::new(Shared {
            tables: RwLock::default(),
            lookup: Mutex::default(),
            allowances,
        }))
    }

    pub fn look_up_with(&self, lookup: Option<Lookup>) {
        *self.0.lookup.lock() = lookup;
    }

    /// Gives a client one more proof, which any other client then loses.
    pub fn add(
        &self,
        enrolment: Enrolment,
        proof: Proof,
        expires: Option<SystemTime>,
        voucher: Option<Arc<str>>,
    ) {
        let tables = &mut *self.0.tables.write();
        let is_same = |pass: &&Arc<Pass>| {
            let other = &pass.member.enrolment;
            (&other.name, &other.id) == (&enrolment.name, &enrolment.id)
        };
        if tables.passes.get(&proof).filter(is_same).is_some() {
            return;
        }
        tables.end(&proof);
        let siblings = tables.by_name.entry(enrolment.name.clone()).or_default();
        let known = siblings.iter().find(is_same).map(|it| it.member.clone());
        let context = Mutex::default();
        let pass = Arc::new(Pass {
            member: known.unwrap_or_else(|| Arc::new(Member { enrolment, context })),
            proof,
            expires,
            voucher,
            has_ended: false.into(),
            ending: Notify::new(),
        });
        siblings.reserve_exact(1);
        siblings.push(pass.clone());
        tables.passes.insert(proof, pass);
        tables.expiries.extend(expires.map(|time| (time, proof)));
        if let Proof::Source(range) = proof {
            tables.lengths.insert(range.prefix_len());
        }
    }

    /// Refuses the client from now on, and cuts its connections.
    pub fn remove(&self, name: &str) {
        let tables = &mut *self.0.tables.write();
        for pass in tables.by_name.get(name).cloned().unwrap_or_default() {
            tables.end(&pass.proof);
        }
    }

    /// Ends the proofs that a voucher for which `is_void` holds stands behind.
    pub fn withdraw(&self, is_void: impl Fn(&str) -> bool) {
        let tables = &mut *self.0.tables.write();
        let passes = tables.passes.values();
        let void = passes.filter(|pass| pass.voucher.as_deref().is_some_and(&is_void));
        let void = Vec::from_iter(void.map(|pass| pass.proof));
        void.iter().for_each(|proof| drop(tables.end(proof)));
    }

    /// Ends the proofs whose time is up. Gives the clients that end with them, which an issuer's do not:
    /// they may come again with another token.
    pub fn expire(&self) -> Vec<Arc<str>> {
        let (tables, now) = (&mut *self.0.tables.write(), SystemTime::now());
        let due = tables.expiries.iter().take_while(|(time, _)| *time <= now);
        let due = Vec::from_iter(due.map(|&(_, proof)| proof));
        if tables
            .swept_at
            .is_none_or(|then| then.elapsed() > ACCOUNT_SWEEP)
        {
            tables.swept_at = Some(Instant::now());
            let old = tables
                .retired
                .extract_if(|_, since| since.elapsed() > ACCOUNT_KEPT);
            old.for_each(|(account, _)| self.0.allowances.close_if_unused(&account));
        }
        let ended = due.iter().filter_map(|proof| tables.end(proof));
        let last = ended.filter(|pass| pass.voucher.is_none());
        last.map(|pass| pass.member.enrolment.name.clone())
            .collect()
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.tables.read().by_name.contains_key(name)
    }

    /// How many proofs hold, in all and for the client of this name.
    pub fn count_proofs(&self, name: &str) -> (usize, usize) {
        let tables = self.0.tables.read();
        (
            tables.passes.len(),
            tables.by_name.get(name).map_or(0, Vec::len),
        )
    }

    /// How many clients each role has.
    pub fn census(&self) -> BTreeMap<String, usize> {
        let mut counts = BTreeMap::new();
        let tables = self.0.tables.read();
        for pass in tables.by_name.values().filter_map(|passes| passes.first()) {
            *counts.entry(&pass.member.enrolment.role).or_default() += 1;
        }
        BTreeMap::from_iter(
            counts
                .into_iter()
                .map(|(role, count)| (role.clone(), count)),
        )
    }

    pub(crate) fn lookup(&self) -> Option<Lookup> {
        self.0.lookup.lock().clone()
    }

    pub(super) fn by_token(&self, hash: [u8; 32]) -> Option<Arc<Pass>> {
        self.0.tables.read().valid(&Proof::Token(hash))
    }

    /// The narrowest range around `address`, if its prefix is `longer_than` that.
    pub(super) fn by_source(&self, address: IpAddr, longer_than: Option<u8>) -> Option<Arc<Pass>> {
        let (tables, address) = (self.0.tables.read(), address.to_canonical());
        let lengths = tables.lengths.iter().rev();
        let mut lengths = lengths.take_while(|&&length| Some(length) > longer_than);
        lengths.find_map(|&it| tables.valid(&Proof::Source(IpNet::new(address, it).ok()?.trunc())))
    }

    /// The clients that have connected.
    pub(super) fn members_in_use(&self) -> Vec<Arc<Member>> {
        let tables = self.0.tables.read();
        let members = tables.passes.values().map(|pass| &pass.member);
        Vec::from_iter(members.filter(|it| it.context.lock().is_some()).cloned())
    }
}

impl Tables {
    fn valid(&self, proof: &Proof) -> Option<Arc<Pass>> {
        let holds = |pass: &&Arc<Pass>| pass.expires.is_none_or(|end| SystemTime::now() < end);
        self.passes.get(proof).filter(holds).cloned()
    }

    fn end(&mut self, proof: &Proof) -> Option<Arc<Pass>> {
        let pass = self.passes.remove(proof)?;
        pass.has_ended.store(true, SeqCst);
        pass.ending.notify_waiters();
        pass.expires
            .map(|time| self.expiries.remove(&(time, *proof)));
        let Member { enrolment, context } = &*pass.member;
        if context
            .lock()
            .as_ref()
            .is_some_and(|it| it.allowance.is_some())
        {
            self.retired.insert(enrolment.account(), Instant::now());
        }
        let siblings = self.by_name.get_mut(&enrolment.name)?;
        siblings.retain(|other| other.proof != *proof);
        if siblings.is_empty() {
            self.by_name.remove(&enrolment.name);
        }
        Some(pass)
    }
}
