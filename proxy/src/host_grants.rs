//! Hosts that a person has opened or closed while the proxy runs.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};
use std::time::{Instant, SystemTime};

use egressd_policy::{Denial, Diagnostics, Loader, Policy, Remedy, Target, Verdict};
use parking_lot::{Mutex, RwLock};

use crate::limits;
use crate::stops::{Stops, is_denied_by_rule};

/// The latest ruling that covers a host applies, and survives a reload. Cheap to clone.
#[derive(Clone, Default)]
pub struct HostGrants(Arc<Shared>);

#[derive(Default)]
struct Shared {
    /// Oldest first.
    rulings: RwLock<Vec<HostRuling>>,
    /// The hosts of the approvals that were revoked, oldest first.
    revoked: RwLock<Vec<HostRuling>>,
    stops: RwLock<Stops>,
    /// Until something is closed or stopped, a request that the policy allows can skip the rulings.
    has_closed_any: AtomicBool,
    /// The instances whose open connections a ruling can cut.
    instances: Mutex<Vec<Weak<dyn Governed>>>,
}

pub(crate) trait Governed: Send + Sync {
    /// Makes each open connection check again whether it may continue.
    fn recheck_connections(&self);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// Allowed, unless a deny rule or the address guard forbids it.
    Open,
    /// Asked about if the policy says so, and otherwise denied.
    Close,
    /// Denied, without a question.
    Deny,
    /// The policy decides, whatever was ruled before.
    Defer,
}

pub struct HostRuling {
    pub entry: String,
    pub client: Option<String>,
    /// Who made it.
    pub by: String,
    hosts: Policy,
    effect: Effect,
    made_at: Instant,
    is_written: bool,
    pub until: Option<SystemTime>,
}

/// What the rulings say of one target.
pub(crate) enum Standing {
    Undecided,
    Open {
        until: Option<SystemTime>,
    },
    Closed {
        denial: Denial,
        since: Instant,
        may_ask: bool,
    },
}

impl HostRuling {
    /// `entry` is as `--allow` or `--deny` takes it. With no client, it is for all.
    pub fn new(entry: &str, client: Option<&str>, effect: Effect) -> Result<Self, Diagnostics> {
        let hosts = match effect {
            Effect::Open | Effect::Defer => Loader::new().allow(entry),
            Effect::Close | Effect::Deny => Loader::new().deny(entry),
        };
        Ok(Self {
            entry: entry.to_ascii_lowercase(),
            client: client.map(str::to_owned),
            by: String::new(),
            hosts: hosts.load()?,
            effect,
            made_at: Instant::now(),
            is_written: false,
            until: None,
        })
    }

    /// Sets whether the ruling is also in the policy's file. Such a ruling ends at
    /// [`HostGrants::defer_written`].
    pub fn written(mut self, is_written: bool) -> Self {
        self.is_written = is_written;
        self
    }

    /// Sets when the ruling ends by itself, and with it the connections that only it allows.
    pub fn until(mut self, until: Option<SystemTime>) -> Self {
        self.until = until;
        self
    }

    pub fn covers(&self, client: &str, target: &Target) -> bool {
        self.standing(client, target).is_some()
    }

    fn standing(&self, client: &str, target: &Target) -> Option<Standing> {
        if self.client.as_deref().is_some_and(|only| only != client) {
            return None;
        }
        let is_covered = match self.closes() {
            true => is_denied_by_rule(&self.hosts, target),
            false => matches!(self.hosts.network().decide(target), Verdict::Allow(_)),
        };
        if !is_covered || self.has_lapsed() {
            return None;
        }
        Some(match self.effect {
            Effect::Open => Standing::Open { until: self.until },
            Effect::Close | Effect::Deny => {
                let denial = Denial::deny("approval", "a person closed this host")
                    .lifted_by(|| Remedy::other("open it again with `egressd approve allow`"));
                Standing::Closed {
                    denial,
                    since: self.made_at,
                    may_ask: self.effect == Effect::Close,
                }
            }
            Effect::Defer => Standing::Undecided,
        })
    }

    fn stands(&self) -> bool {
        self.effect != Effect::Defer && !self.is_written && !self.has_lapsed()
    }

    fn has_lapsed(&self) -> bool {
        self.until.is_some_and(|end| end <= SystemTime::now())
    }

    pub fn closes(&self) -> bool {
        matches!(self.effect, Effect::Close | Effect::Deny)
    }
}

impl HostGrants {
    /// Adds a ruling. One that closes a host also cuts the connections to it. At the limit the oldest
    /// ruling is dropped, preferring one that does not close a host.
    pub fn add(&self, mut ruling: HostRuling) {
        let closes = ruling.closes();
        ruling.made_at = Instant::now();
        let mut rulings = self.0.rulings.write();
        rulings.retain(|old| {
            (&old.entry, &old.client, old.closes()) != (&ruling.entry, &ruling.client, closes)
                && !old.has_lapsed()
        });
        if rulings.len() >= limits::HOST_GRANTS {
            let oldest = rulings.iter().position(|old| !old.closes());
            rulings.remove(oldest.unwrap_or(0));
        }
        rulings.push(ruling);
        drop(rulings);
        if closes {
            self.cut_what_is_closed();
        }
    }

    /// What `read` makes of each ruling that holds, and is not in the policy's file.
    pub fn standing_rulings<T>(&self, read: impl FnMut(&HostRuling) -> T) -> Vec<T> {
        let rulings = self.0.rulings.read();
        rulings.iter().filter(|it| it.stands()).map(read).collect()
    }

    /// Takes away one of those.
    pub fn remove(&self, is_meant: impl Fn(&HostRuling) -> bool) -> Option<HostRuling> {
        let mut rulings = self.0.rulings.write();
        let at = rulings.iter().position(|it| it.stands() && is_meant(it))?;
        Some(rulings.remove(at))
    }

    /// Cuts the open connections that `hosts` covers, unless the policy or a ruling allows them by itself.
    pub fn revoke_approvals(&self, mut hosts: HostRuling) {
        (hosts.made_at, hosts.until) = (Instant::now(), None);
        let mut revoked = self.0.revoked.write();
        if revoked.len() >= limits::HOST_GRANTS {
            revoked.remove(0);
        }
        revoked.push(hosts);
        drop(revoked);
        self.cut_what_is_closed();
    }

    pub(crate) fn was_revoked(&self, client: &str, target: &Target, since: Instant) -> bool {
        if !self.has_closed_any() {
            return false;
        }
        let revoked = self.0.revoked.read();
        let mut later = revoked.iter().rev().take_while(|it| it.made_at > since);
        later.any(|it| it.covers(client, target))
    }

    /// Replaces the stops, and cuts the connections that they cover. No ruling outweighs a stop.
    pub fn set_stops(&self, stops: Stops) {
        let closes = !stops.is_empty();
        *self.0.stops.write() = stops;
        if closes {
            self.cut_what_is_closed();
        }
    }

    fn cut_what_is_closed(&self) {
        self.0.has_closed_any.store(true, SeqCst);
        let instances = self.0.instances.lock().clone();
        for instance in instances.iter().filter_map(Weak::upgrade) {
            instance.recheck_connections();
        }
    }

    /// Lets a policy that was read at `read_at` take over from the rulings written into its file before
    /// then.
    pub fn defer_written(&self, read_at: Instant) {
        for ruling in self.0.rulings.write().iter_mut() {
            if ruling.is_written && ruling.made_at < read_at {
                ruling.effect = Effect::Defer;
            }
        }
    }

    /// Drops the rulings for a client that is gone.
    pub fn forget(&self, client: &str) {
        let is_for_others = |ruling: &HostRuling| ruling.client.as_deref() != Some(client);
        self.0.rulings.write().retain(is_for_others);
    }

    pub(crate) fn govern(&self, instance: Arc<dyn Governed>) {
        let (mut instances, instance) = (self.0.instances.lock(), Arc::downgrade(&instance));
        instances.retain(|other| other.strong_count() > 0 && !other.ptr_eq(&instance));
        instances.push(instance);
    }

    pub(crate) fn stop(&self, client: &str, target: &Target) -> Option<Denial> {
        self.has_closed_any()
            .then(|| self.0.stops.read().denial(client, target))?
    }

    pub(crate) fn has_closed_any(&self) -> bool {
        self.0.has_closed_any.load(SeqCst)
    }

    pub(crate) fn standing(&self, client: &str, target: &Target) -> Standing {
        if let Some(denial) = self.stop(client, target) {
            return Standing::Closed {
                denial,
                since: Instant::now(),
                may_ask: false,
            };
        }
        let rulings = self.0.rulings.read();
        let mut latest_first = rulings.iter().rev();
        let standing = latest_first.find_map(|ruling| ruling.standing(client, target));
        standing.unwrap_or(Standing::Undecided)
    }
}
