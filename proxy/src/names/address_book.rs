//! The addresses that a gateway's name server gives to VMs and pods.
//!
//! An address is a hash of its name, so any replica can check a name against it: one that TLS or HTTP
//! states, or one that the policy lists. For the rest, such as ssh to a host under a wildcard, the answers
//! are remembered here and in a store. Each caller has its own, so none can redirect or evict another's.

use std::collections::{HashMap, VecDeque};
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep, timeout};

use super::FIRST_ADDRESS;

/// Past this many, a caller's oldest name is forgotten.
pub const MAX_NAMES_OF_CALLER: usize = 4096;
/// Past this many, each caller's older half is forgotten.
const MAX_NAMES: usize = 200_000;
/// A name is stored again when it is looked up after this long, in case the store has lost it.
const STORE_PERIOD: Duration = Duration::from_secs(60);
const MAX_STORED_IN_PERIOD: u32 = 1000;
const MAX_WAITING_REQUESTS: usize = 8192;
/// A connection can arrive before the replica that answered its lookup has stored the name.
const SEARCH_LIMIT: Duration = Duration::from_secs(1);
const SEARCH_PAUSE: Duration = Duration::from_millis(50);

/// What a name server asks of the store that outlives it.
#[derive(Debug)]
pub enum NameRequest {
    Keep(NameKey, Arc<str>),
    Find(NameKey, oneshot::Sender<String>),
}

/// An address, as one caller knows it.
#[derive(Clone, Copy, Debug)]
pub struct NameKey {
    pub caller: IpAddr,
    pub address: Ipv4Addr,
}

pub(crate) struct AddressBook {
    /// The one address that stands for every name, where no firewall redirects a range.
    pub(crate) fixed_address: Option<Ipv4Addr>,
    memory: Mutex<Memory>,
    store: mpsc::Sender<NameRequest>,
}

#[derive(Default)]
struct Memory {
    callers: HashMap<IpAddr, Answers>,
    count: usize,
}

struct Answers {
    /// Each name, and whether it was stored in this period.
    names: HashMap<Ipv4Addr, (Arc<str>, bool)>,
    oldest_first: VecDeque<Ipv4Addr>,
    period_start: Instant,
    stored: u32,
}

/// The addresses that `name` may be given. The second is for a caller to whom the first means another name.
/// Replicas of different releases must agree on them.
pub(crate) fn addresses_for(name: &str) -> [Ipv4Addr; 2] {
    // FNV-1a, then SplitMix64's finaliser. A caller who makes two names collide confuses only itself.
    let step = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    let mut hash = name.bytes().fold(0xcbf2_9ce4_8422_2325, step);
    hash = (hash ^ hash >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    hash = (hash ^ hash >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    let [a, b, c, d, e, f, ..] = (hash ^ hash >> 31).to_be_bytes();
    // Some clients take a last byte of 0 or 255 for a broadcast.
    [(a, b, c), (d, e, f)]
        .map(|(a, b, c)| Ipv4Addr::new(FIRST_ADDRESS.octets()[0], a, b, 1 + c % 254))
}

impl NameKey {
    /// None unless `address` is in the range that the name server gives out.
    pub(crate) fn of(caller: IpAddr, address: IpAddr) -> Option<Self> {
        let IpAddr::V4(address) = address.to_canonical() else {
            return None;
        };
        let caller = caller.to_canonical();
        (address.octets()[0] == FIRST_ADDRESS.octets()[0]).then_some(Self { caller, address })
    }
}

impl AddressBook {
    pub(crate) fn new(fixed_address: Option<Ipv4Addr>) -> (Self, mpsc::Receiver<NameRequest>) {
        let (store, requests) = mpsc::channel(MAX_WAITING_REQUESTS);
        let book = Self {
            fixed_address,
            memory: Mutex::default(),
            store,
        };
        (book, requests)
    }

    /// Gives `caller` an address for `name`, and remembers it.
    pub(crate) fn assign(&self, caller: IpAddr, name: &str, may_store: bool) -> Ipv4Addr {
        if let Some(address) = self.fixed_address {
            return address;
        }
        let (caller, memory) = (caller.to_canonical(), &mut *self.memory.lock());
        if memory.count >= MAX_NAMES {
            memory.halve();
        }
        let answers = memory.callers.entry(caller).or_insert_with(Answers::new);
        let before = answers.names.len();
        let address = answers.place(name);
        if may_store {
            answers.store_once(address, |name| {
                let request = NameRequest::Keep(NameKey { caller, address }, name);
                self.store.try_send(request).is_ok()
            });
        }
        memory.count += answers.names.len() - before;
        address
    }

    pub(crate) fn remembered(&self, key: NameKey) -> Option<Arc<str>> {
        let memory = self.memory.lock();
        let (name, _) = (memory.callers.get(&key.caller)?.names).get(&key.address)?;
        Some(name.clone())
    }

    /// Asks the store for what another replica, or an earlier process, has answered.
    pub(crate) async fn stored(&self, key: NameKey) -> Option<Arc<str>> {
        let searching = async {
            loop {
                let (reply, found) = oneshot::channel();
                let _ = self.store.try_send(NameRequest::Find(key, reply));
                match found.await {
                    // The check keeps a store that is written by others from redirecting anyone.
                    Ok(name) if addresses_for(&name).contains(&key.address) => {
                        break name.into();
                    }
                    _ => sleep(SEARCH_PAUSE).await,
                }
            }
        };
        timeout(SEARCH_LIMIT, searching).await.ok()
    }
}

impl Memory {
    fn halve(&mut self) {
        self.callers.retain(|_, answers| {
            answers.keep_newest(answers.names.len() / 2);
            answers.names.shrink_to_fit();
            answers.oldest_first.shrink_to_fit();
            !answers.names.is_empty()
        });
        self.count = self.callers.values().map(|it| it.names.len()).sum();
    }
}

impl Answers {
    fn new() -> Self {
        Self {
            names: HashMap::new(),
            oldest_first: VecDeque::new(),
            period_start: Instant::now(),
            stored: 0,
        }
    }

    fn place(&mut self, name: &str) -> Ipv4Addr {
        let choices = addresses_for(name);
        let holder = |address: &Ipv4Addr| self.names.get(address).map(|(held, _)| &**held);
        if let Some(&address) = choices.iter().find(|it| holder(it) == Some(name)) {
            return address;
        }
        let free = choices.into_iter().find(|it| holder(it).is_none());
        let address = free.unwrap_or(choices[1]);
        if self.names.insert(address, (name.into(), false)).is_none() {
            self.oldest_first.push_back(address);
            self.keep_newest(MAX_NAMES_OF_CALLER);
        }
        address
    }

    fn store_once(&mut self, address: Ipv4Addr, send: impl FnOnce(Arc<str>) -> bool) {
        if self.period_start.elapsed() >= STORE_PERIOD {
            (self.period_start, self.stored) = (Instant::now(), 0);
            self.names.values_mut().for_each(|entry| entry.1 = false);
        }
        if let Some((name, is_stored @ false)) = self.names.get_mut(&address)
            && self.stored < MAX_STORED_IN_PERIOD
        {
            *is_stored = send(name.clone());
            self.stored += 1;
        }
    }

    fn keep_newest(&mut self, count: usize) {
        let excess = self.oldest_first.len().saturating_sub(count);
        for address in self.oldest_first.drain(..excess) {
            self.names.remove(&address);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn caller(number: u8) -> IpAddr {
        Ipv4Addr::new(10, 0, 0, number).into()
    }

    fn name_of(book: &AddressBook, caller: IpAddr, address: Ipv4Addr) -> Option<String> {
        let name = book.remembered(NameKey { caller, address })?;
        Some(name.to_string())
    }

    #[test]
    fn the_address_of_a_name_never_changes() {
        assert_eq!(addresses_for("example.com")[0].to_string(), "28.77.7.226");
    }

    #[test]
    fn names_that_collide_keep_apart_and_redirect_no_other_caller() {
        let mut seen = HashMap::new();
        let mut names = (0..100_000).map(|number| format!("n{number}.example"));
        let collides = |name: String| {
            let earlier = seen.insert(addresses_for(&name)[0], name.clone())?;
            Some([earlier, name])
        };
        let [one, other] = names.find_map(collides).unwrap();
        let (book, _requests) = AddressBook::new(None);
        let shared = book.assign(caller(1), &one, false);
        assert_eq!(book.assign(caller(2), &other, false), shared);
        let second = book.assign(caller(1), &other, false);
        assert_eq!(name_of(&book, caller(1), shared), Some(one));
        assert_eq!(name_of(&book, caller(1), second), Some(other));
    }

    #[test]
    fn a_flood_of_names_is_bounded_and_costs_only_its_sender() {
        let (book, requests) = AddressBook::new(None);
        let quiet = book.assign(caller(0), "quiet.example", false);
        let flood = |from, count| {
            (0..count).for_each(|n| _ = book.assign(caller(from), &format!("n{n}"), true));
        };
        flood(1, 3 * MAX_NAMES_OF_CALLER);
        assert!(name_of(&book, caller(0), quiet).is_some());
        assert_eq!(book.memory.lock().count, MAX_NAMES_OF_CALLER + 1);
        assert_eq!(requests.len(), MAX_STORED_IN_PERIOD as usize);
        (2..60).for_each(|from| flood(from, MAX_NAMES_OF_CALLER));
        assert!(book.memory.lock().count <= MAX_NAMES);
    }
}
