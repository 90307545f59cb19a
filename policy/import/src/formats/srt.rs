//! The settings of srt, and GritGuard's templates for them. Deny wins, but `allowRead` reopens.

use std::net::IpAddr;

use egressd_policy::syntax::Node;
use ipnet::IpNet;

use crate::draft::Draft;
use crate::network::{self, Hosts};
use crate::notes::Kind::{Mistake, Narrowed, NoEquivalent, NotEnforced};
use crate::notes::{Notes, Word, field, items};
use crate::{Action, Places, files};

const ALWAYS: &str = "srt always protects these";
/// What srt never lets be written, beside what egressd protects by itself.
const PROTECTED: &[&str] = &[
    ".gitconfig",
    ".gitmodules",
    ".bashrc",
    ".bash_profile",
    ".zshrc",
    ".zprofile",
    ".profile",
    ".ripgreprc",
    ".mcp.json",
    ".vscode",
    ".idea",
    ".claude/commands",
    ".claude/agents",
];

pub(super) fn names_home_variable(settings: &Node) -> bool {
    let lists = ["denyRead", "allowWrite", "denyWrite"]
        .map(|key| items(field(field(settings, "filesystem"), key)));
    lists.concat().iter().any(|path| {
        path.as_text()
            .is_some_and(|path| path.trim().starts_with("$HOME"))
    })
}

pub(super) fn convert(
    settings: &Node,
    is_gritguard: bool,
    places: &Places,
    notes: &mut Notes,
) -> Draft {
    let of_srt_itself = [
        "$schema",
        "ignoreViolations",
        "enableWeakerNestedSandbox",
        "enableWeakerNetworkIsolation",
        "ripgrep",
        "allowPty",
        "allowAppleEvents",
        "seccomp",
        "bwrapPath",
        "socatPath",
        "javaAgentJarPath",
        "git",
        "windows",
    ];
    let lost = [
        (NoEquivalent, &of_srt_itself[..]),
        (NotEnforced, &["mandatoryDenySearchDepth"]),
    ];
    notes.keys(settings, &["network", "filesystem", "credentials"], &lost);
    let mut draft = Draft::default();
    draft.insert(&["network"], network_of(field(settings, "network"), notes));
    convert_files(settings, is_gritguard, places, &mut draft, notes);
    for variable in items(field(field(settings, "credentials"), "envVars")) {
        if let Some(name) = notes.required(variable, "name") {
            note_masking(variable, notes);
            draft.push(&["env", "deny"], "credentials.envVars", name.text);
        }
    }
    draft
}

fn note_masking(credential: &Node, notes: &mut Notes) {
    if field(credential, "mode").as_text() != Some("deny") {
        notes.add(
            Narrowed,
            credential,
            "this is withheld, not masked; to let the agent use it, list it under `credentials`",
        );
    }
}

fn network_of<'n>(settings: &'n Node<'n>, notes: &mut Notes) -> Draft {
    let lost = [
        (
            NoEquivalent,
            &[
                "allowLocalBinding",
                "allowUnixSockets",
                "allowMachLookup",
                "deniedDomainReasons",
                "strictAllowlist",
                "tlsTerminate",
            ][..],
        ),
        (Narrowed, &["allowAllUnixSockets"]),
        (
            NotEnforced,
            &[
                "httpProxyPort",
                "socksProxyPort",
                "mitmProxy",
                "filterRequest",
            ],
        ),
    ];
    notes.keys(
        settings,
        &[
            "allowedDomains",
            "deniedDomains",
            "deniedResolvedAddresses",
            "parentProxy",
        ],
        &lost,
    );
    let mut rules: Vec<network::Rule> = Vec::new();
    for word in notes.words(settings, "deniedResolvedAddresses") {
        let range = word
            .text
            .parse::<IpNet>()
            .ok()
            .or_else(|| word.text.parse::<IpAddr>().ok().map(IpNet::from));
        if range.is_none() {
            notes.add(Mistake, word.node, "this is not an address or a range");
        }
        rules.push(network::Rule::new(
            word.node,
            "deniedResolvedAddresses".into(),
            Action::Deny,
            range.map(Hosts::range),
        ));
    }
    for (key, action) in [
        ("deniedDomains", Action::Deny),
        ("allowedDomains", Action::Allow),
    ] {
        let mut on_every_port = network::Rule::new(field(settings, key), key.into(), action, None);
        for word in notes.words(settings, key) {
            match read_domain(word, action, notes) {
                Some((hosts, None)) => _ = on_every_port.hosts.insert(hosts),
                Some((hosts, Some(port))) => {
                    rules.push(network::Rule {
                        ports: vec![port],
                        ..network::Rule::new(word.node, key.into(), action, [hosts])
                    });
                }
                None => {}
            }
        }
        rules.push(on_every_port);
    }
    if let Some(first) = items(field(settings, "allowedDomains")).first() {
        notes.add(
            Narrowed,
            first,
            "a name that resolves to a private address also needs `allow_private`",
        );
    }
    let mut network = network::convert(&rules, notes);
    convert_parent_proxy(field(settings, "parentProxy"), &mut network, notes);
    network
}

fn convert_parent_proxy(proxies: &Node, network: &mut Draft, notes: &mut Notes) {
    notes.keys(proxies, &["http", "https"], &[(NoEquivalent, &["noProxy"])]);
    let urls = [notes.words(proxies, "https"), notes.words(proxies, "http")].concat();
    let Some(url) = urls.first() else { return };
    if urls.iter().any(|other| other.text != url.text) {
        notes.add(
            NoEquivalent,
            url.node,
            "this one proxy serves plain HTTP too",
        );
    }
    // The result is printed, so a password stays out of it.
    let (scheme, rest) = url.text.split_once("://").unwrap_or(("http", url.text));
    let address = rest.rsplit('@').next().unwrap_or(rest);
    if address != rest {
        notes.add(
            Narrowed,
            proxies,
            "the proxy's user and password are left out; add them to upstream_proxy",
        );
    }
    network.set(&["upstream_proxy"], &format!("{scheme}://{address}"));
}

fn read_domain(word: Word, action: Action, notes: &mut Notes) -> Option<(Hosts, Option<u16>)> {
    let has_port = |(host, port): &(&str, &str)| {
        (!host.contains(':') || host.ends_with(']')) && !port.starts_with('/')
    };
    let (text, port) = word
        .text
        .rsplit_once(':')
        .filter(has_port)
        .map_or((word.text, None), |(host, port)| (host, Some(port)));
    let port = port.map(|digits| {
        digits
            .parse()
            .ok()
            .filter(|&port| port > 0)
            .ok_or("a port is a number from 1 to 65535")
    });
    let port = port
        .transpose()
        .map_err(|why| notes.add(Mistake, word.node, why))
        .ok()?;
    let hosts = if text == "*" {
        Hosts::Any
    } else {
        Hosts::read(Word { text, ..word }, notes)?
    };
    let is_too_wide =
        hosts == Hosts::Any || matches!(&hosts, Hosts::Below(name) if !name.contains('.'));
    if is_too_wide && action == Action::Allow {
        notes.add(
            Mistake,
            word.node,
            "srt refuses a wildcard this wide; name the domains",
        );
    }
    Some((hosts, port))
}

fn convert_files<'n>(
    settings: &'n Node<'n>,
    is_gritguard: bool,
    places: &Places,
    draft: &mut Draft,
    notes: &mut Notes,
) {
    let (section, credentials) = (
        field(settings, "filesystem"),
        field(settings, "credentials"),
    );
    notes.keys(
        section,
        &["denyRead", "allowRead", "allowWrite", "denyWrite"],
        &[(Narrowed, &["disabled", "allowGitConfig"])],
    );
    notes.keys(
        credentials,
        &["files", "envVars"],
        &[(NoEquivalent, &["allowPlaintextInject", "awsPairs", "sigv4"])],
    );
    let rule = |node, label: &str, path: &str, (read, write)| {
        let path = path
            .strip_prefix("$HOME")
            .filter(|_| is_gritguard)
            .map_or(path.to_owned(), |rest| format!("~{rest}"));
        files::Rule {
            node,
            label: label.into(),
            path: files::tidy(&path).replace('$', "[$]"),
            read,
            write,
        }
    };
    let mut listed = |key, says| -> Vec<_> {
        let words = notes
            .words(section, key)
            .into_iter()
            .filter(|word| !word.text.is_empty());
        words
            .map(|word| rule(word.node, key, word.text, says))
            .collect()
    };
    let mut rules = listed("allowRead", (Some(true), None));
    rules.extend(listed("denyRead", (Some(false), None)));
    rules.sort_by_key(|rule| std::cmp::Reverse(places.resolve(&rule.path).components().count()));
    rules.extend(listed("denyWrite", (None, Some(false))));
    let mut writable = listed("allowWrite", (None, Some(true)));
    if is_gritguard {
        writable.extend(
            [".", "../.worktrees"]
                .map(|path| rule(section, "GritGuard adds this", path, (None, Some(true)))),
        );
    }
    let can_write = !writable.is_empty();
    if can_write {
        let protect = |path: &&str| rule(section, ALWAYS, path, (None, Some(false)));
        rules.extend(PROTECTED.iter().map(protect));
    }
    rules.extend(writable);
    for file in items(field(credentials, "files")) {
        if let Some(path) = notes.required(file, "path") {
            note_masking(file, notes);
            rules.insert(
                0,
                rule(file, "credentials.files", path.text, (Some(false), None)),
            );
        }
    }
    files::convert(&rules, places, draft, notes);
    if can_write {
        protect_in_subfolders(draft);
    }
}

/// These are globs, which unlike a plain `read_only` path show nothing that is hidden.
fn protect_in_subfolders(draft: &mut Draft) {
    let names = PROTECTED.iter().copied().filter(|path| !path.contains('/'));
    let names = format!("{{{}}}", names.collect::<Vec<_>>().join(","));
    for depth in ["*/", "*/*/"] {
        for group in [&*names, ".claude/{commands,agents}", ".git/{hooks,config}"] {
            draft.push(
                &["filesystem", "read_only"],
                ALWAYS,
                &format!("{depth}{group}"),
            );
        }
    }
}
