//! Smokescreen ACLs. A role's own list beats the global deny list, which egressd's global deny
//! never allows, so each client gets the whole of its rules.

use egressd_policy::syntax::Node;

use crate::Action;
use crate::draft::Draft;
use crate::network::{self, Hosts, Rule};
use crate::notes::Kind::{Mistake, Narrowed, NoEquivalent};
use crate::notes::{Notes, field, is_set, items};

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Open,
    Report,
    Enforce,
}

const MODES: &[(&str, Mode)] = &[
    ("open", Mode::Open),
    ("report", Mode::Report),
    ("enforce", Mode::Enforce),
];

pub(super) const NOTICE: &str = "`network.inspect` is `needed`, so that Smokescreen's clients keep \
    working, and their HTTPS is not scanned. To scan it, have them trust the CA (`egressd env`) and \
    set it to `auto`";

/// The most entries that the clients' copies of the global lists may have together.
const MAX_COPIED_ENTRIES: usize = 200_000;

pub(super) fn convert(acl: &Node, notes: &mut Notes) -> Draft {
    notes.keys(
        acl,
        &[
            "version",
            "services",
            "default",
            "global_allow_list",
            "global_deny_list",
        ],
        &[],
    );
    notes.choice(acl, "version", &[("v1", ())]);
    let (services, default) = (items(field(acl, "services")), field(acl, "default"));
    let global_lists = ["global_allow_list", "global_deny_list"].map(|key| field(acl, key));
    if services.len() * global_lists.map(items).concat().len() > MAX_COPIED_ENTRIES {
        let message = format!(
            "services times global entries is over {MAX_COPIED_ENTRIES}; import the ACL without the global lists, and add those as list files"
        );
        notes.add(Mistake, field(acl, "services"), message);
        return Draft::default();
    }
    let (mut draft, mut names) = (Draft::default(), Vec::new());
    for service in &services {
        let role = field(service, "name").as_text().unwrap_or_default().trim();
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.:/".contains(c);
        let name = if role == "default" {
            "default-role".into()
        } else {
            role.replace(|c| !is_plain(c), "-")
        };
        if role.is_empty() || names.contains(&name) {
            notes.add(Mistake, service, "each service needs a name of its own");
        }
        draft.set(&["clients", &name, "certificate"], role);
        draft.insert(
            &["clients", &name, "network"],
            network_of(service, acl, notes),
        );
        names.push(name);
    }
    if is_set(default) {
        let path: &[&str] = if services.is_empty() {
            &["network"]
        } else {
            &["clients", "default", "network"]
        };
        draft.insert(path, network_of(default, acl, notes));
    } else if services.is_empty() {
        for list in global_lists.into_iter().filter(|list| is_set(list)) {
            notes.add(
                crate::Kind::Unreachable,
                list,
                "with no service and no default, every caller is refused",
            );
        }
    }
    draft.set(&["network", "inspect"], "needed");
    draft
}

fn network_of<'n>(role: &'n Node<'n>, acl: &'n Node<'n>, notes: &mut Notes) -> Draft {
    let lost = [
        (NoEquivalent, &["project", "mitm_domains"][..]),
        (Narrowed, &["allowed_external_proxies"]),
    ];
    notes.keys(role, &["name", "action", "allowed_domains"], &lost);
    let mode = notes.choice(role, "action", MODES).unwrap_or(Mode::Enforce);
    let mut rules = Vec::new();
    if mode != Mode::Enforce {
        let all_ipv6 = "::/0".parse().map(Hosts::Range);
        rules.push(Rule::new(
            role,
            "Smokescreen refuses IPv6 addresses as hosts".into(),
            Action::Deny,
            all_ipv6,
        ));
        notes.add(
            Narrowed,
            role,
            "denying IPv6 addresses as hosts also keeps names off IPv6; remove ::/0 to allow both",
        );
    }
    for (owner, key, action) in [
        (role, "allowed_domains", Action::Allow),
        (acl, "global_deny_list", Action::Deny),
        (acl, "global_allow_list", Action::Allow),
    ] {
        let mut sets = Vec::new();
        for word in notes.words(owner, key) {
            match Hosts::read(word, notes) {
                // An allow entry for one address would lift egressd's guard, but not Smokescreen's.
                Some(hosts)
                    if action == Action::Allow
                        && (hosts.is_guarded() || word.text.contains(':')) =>
                {
                    let message = format!(
                        "{hosts} is left out, since Smokescreen's own address check refuses it unless told otherwise"
                    );
                    notes.add(Narrowed, word.node, message);
                }
                hosts => sets.extend(hosts),
            }
        }
        rules.push(Rule::new(field(owner, key), key.into(), action, sets));
    }
    if mode != Mode::Enforce {
        rules.push(Rule::new(role, String::new(), Action::Allow, [Hosts::Any]));
    }
    let mut network = network::convert(&rules, notes);
    if mode == Mode::Report {
        network.remove("default");
        network.set(&["mode"], "report");
    }
    network
}
