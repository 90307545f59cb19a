use super::*;

const MIB: usize = 1 << 20;

fn budget() -> Arc<Budget> {
    let budget = Budget {
        descriptors: 1024,
        ..Budget::default()
    };
    budget.set_memory(64 * MIB);
    budget.into()
}

fn connect(budget: &Arc<Budget>, account: &Arc<Account>) -> Arc<Holder> {
    let holder = Holder::open(budget);
    holder.assign(account.clone(), false).unwrap();
    holder
}

/// Takes a MiB on a new connection for as long as it gets one.
fn fill(budget: &Arc<Budget>, account: &Arc<Account>) -> Vec<Charge> {
    let one = || {
        let mut charge = connect(budget, account).nothing(Resource::Memory);
        charge.try_resize(MIB).ok().map(|()| charge)
    };
    std::iter::from_fn(one).take(1000).collect()
}

#[test]
fn each_newcomer_gets_room_however_greedy_the_earlier_clients_are() {
    let (budget, mut charges) = (budget(), Vec::new());
    for clients in 1..=8 {
        let taken = fill(&budget, &Arc::default());
        assert!(
            taken.len() >= 56 / clients / 2,
            "{clients}: {}",
            taken.len()
        );
        assert!(clients > 1 || taken.len() == 47);
        charges.extend(taken);
        charges.retain(|charge| charge.holder.eviction().is_none());
        assert!(budget.used.get(Resource::Memory) <= 65 * MIB);
    }
}

#[test]
fn what_cannot_be_refused_costs_the_largest_client_its_largest_connection() {
    let (budget, greedy) = (budget(), Arc::default());
    let sizes = [(&greedy, 10), (&greedy, 25), (&Arc::default(), 30)];
    let charges = sizes.map(|(account, size)| connect(&budget, account).memory(size * MIB));
    let evicted = charges.each_ref().map(|it| it.holder.eviction().is_some());
    assert_eq!(evicted, [false, true, false]);

    charges.into_iter().for_each(|it| it.holder.close());
    assert_eq!(RESOURCES.map(|it| budget.used.get(it)), [0; 3]);
    assert_eq!(RESOURCES.map(|it| budget.leaving.held.get(it)), [0; 3]);
    assert!(budget.active.lock().is_empty());
}

#[test]
fn many_small_clients_are_turned_away_and_not_closed() {
    let budget = budget();
    let one = || {
        let holder = budget.admits_connection().then(|| Holder::open(&budget))?;
        holder.assign(Arc::default(), false).ok()?;
        Some(holder)
    };
    let holders: Vec<_> = std::iter::from_fn(one).take(2000).collect();
    // The last descriptor is refused to a client, who could dial nothing with it.
    assert_eq!(holders.len(), 1023);
    assert!(budget.is_out_of_descriptors() && holders.iter().all(|it| it.eviction().is_none()));
}
