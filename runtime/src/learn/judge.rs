//! Decides a recorded network request again, under a given policy.

use std::collections::HashMap;

use egressd_audit::Event;
use egressd_policy::{Denial, Host, Inspection, Network, OwnAddresses, Permit, Policy, Target};

/// The most hosts whose decision is remembered.
const MAX_REMEMBERED: usize = 100_000;

pub(super) struct Judge<'n> {
    network: &'n Network,
    by_host: HashMap<String, (u16, Option<Result<Permit, Denial>>)>,
}

impl<'n> Judge<'n> {
    pub(super) fn new(network: &'n Network) -> Self {
        Self {
            network,
            by_host: HashMap::new(),
        }
    }

    /// The decision on the name and, if one was recorded, the request. `None` if the event names
    /// no host: the request was malformed, or a secret in the name was redacted.
    pub(super) fn name(&mut self, event: &Event<'_>) -> Option<Result<Permit, Denial>> {
        let decision = match self.by_host.get(event.host) {
            Some((port, decision)) if *port == event.port => decision.clone(),
            _ => {
                let host = Host::parse(event.host).ok().filter(|_| event.port != 0);
                let decision = host.map(|host| {
                    self.network
                        .decide(&Target {
                            host,
                            port: event.port,
                        })
                        .permit()
                });
                if self.by_host.len() < MAX_REMEMBERED {
                    self.by_host
                        .insert(event.host.to_owned(), (event.port, decision.clone()));
                }
                decision
            }
        };
        Some(match (decision?, request(event)) {
            (Ok(permit), Some((method, path))) if permit.inspection() == Inspection::Required => {
                self.network
                    .decide_request(permit.target(), method, path)
                    .permit()
            }
            (decision, _) => decision,
        })
    }

    /// The guard's decision on the host's fixed addresses, else on the one that was dialled then.
    /// `None` if only DNS could tell.
    pub(super) fn address(&self, permit: &Permit, event: &Event<'_>) -> Option<Result<(), Denial>> {
        let own = OwnAddresses::default();
        match (
            self.network.static_addresses(&permit.target().host),
            event.address(),
        ) {
            (Some(fixed), _) => Some(self.network.clear_all(permit, fixed, &own).map(drop)),
            (None, Some(dialled)) => Some(self.network.clear(permit, dialled.ip(), &own).map(drop)),
            _ => None,
        }
    }
}

/// A judge for each of a gateway's clients and roles.
pub(super) struct ClientJudges<'p> {
    clients: HashMap<&'p str, Judge<'p>>,
    roles: HashMap<&'p str, Judge<'p>>,
}

impl<'p> ClientJudges<'p> {
    pub(super) fn new(policy: &'p Policy) -> Self {
        let judge = |own: &'p Policy| Judge::new(own.network());
        let clients = policy.clients().all().iter();
        Self {
            clients: clients
                .map(|it| (&**it.name(), judge(it.policy())))
                .collect(),
            roles: (policy.roles().iter())
                .map(|(name, role)| (name, judge(role.policy())))
                .collect(),
        }
    }

    /// `None` if the policy has no section for the event's role, or for its client, nor a default one.
    pub(super) fn of(&mut self, event: &Event<'_>) -> Option<&mut Judge<'p>> {
        match event.role() {
            Some(role) => self.roles.get_mut(role),
            None if self.clients.contains_key(event.client) => self.clients.get_mut(event.client),
            None => self.clients.get_mut("default"),
        }
    }
}

/// The method and path, unless the event is of a tunnel.
pub(super) fn request<'e>(event: &Event<'e>) -> Option<(&'e str, &'e str)> {
    event
        .target
        .split_once(' ')
        .filter(|(_, path)| path.starts_with(['/', '*']))
}
