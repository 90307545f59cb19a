//! Presets, `extends` and list files.

use std::fs;

use egressd_policy::{Diagnostics, Loader, Policy, Preset, Registries};

use crate::{allows, load, target};

/// Loads the first of `files`, all of which are written to one folder.
pub(crate) fn load_files(files: &[(&str, &str)]) -> Result<Policy, Diagnostics> {
    let folder = tempfile::tempdir().unwrap();
    for (name, content) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
    Loader::new()
        .with_warnings()
        .file(folder.path().join(files[0].0), files[0].1)
        .load()
}

fn with_mirror() -> Loader {
    Loader::new().find_registries_with(|tool| {
        let mut found = Registries::default();
        found
            .targets
            .push(target(&format!("{tool}.mirror.example")));
        found
    })
}

#[test]
fn every_preset_file_is_listed_and_loads_alone_and_with_all_others() {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/presets");
    assert_eq!(fs::read_dir(folder).unwrap().count(), Preset::all().len());
    let nothing = load("").to_yaml().unwrap();
    let mut all = with_mirror();
    for preset in Preset::all() {
        let policy = with_mirror().preset(preset.name()).load().unwrap();
        assert_ne!(policy.to_yaml().unwrap(), nothing, "{}", preset.name());
        with_mirror()
            .for_gateway()
            .preset(preset.name())
            .load()
            .unwrap();
        all = all.preset(preset.name());
    }
    assert!(allows(&all.load().unwrap(), "npm.mirror.example"));
}

#[test]
fn a_preset_adds_to_the_file_and_a_deny_rule_beats_it() {
    let policy = load("network: {deny: [api.github.com], inspect: needed}\nuse: [GitHub, strict]");
    assert!(allows(&policy, "github.com:22"));
    assert!(!allows(&policy, "api.github.com"));
    assert!(!policy.network().inspects_everything());
    assert!(load("use: strict").network().inspects_everything());
}

#[test]
fn a_mistyped_preset_names_the_likely_one() {
    let shown = Loader::new()
        .preset("npm2,githb")
        .load()
        .unwrap_err()
        .to_string();
    assert!(
        shown.contains("`github`") && shown.contains("`npm`"),
        "{shown}"
    );
}

#[test]
fn model_apis_are_known_without_their_presets() {
    let policy = load("");
    for host in ["api.anthropic.com", "chatgpt.com", "acme.openai.azure.com"] {
        assert!(policy.dlp().is_model_api(&target(host)), "{host}");
        assert!(!allows(&policy, host));
    }
    for host in ["github.com", "auth.openai.com", "api.anthropic.com:80"] {
        assert!(!policy.dlp().is_model_api(&target(host)), "{host}");
    }
}

#[test]
fn extended_files_add_their_lists_and_yield_their_single_values() {
    let policy = load_files(&[
        ("policy.yaml", "network: {default: deny, allow: [c.example, d.example]}\nextends: [team/a.yaml, base.yaml]"),
        ("team/a.yaml", "extends: ../base.yaml\nnetwork: {allow: {file: hosts.txt}}"),
        ("team/hosts.txt", "a.example"),
        ("base.yaml", "network: {default: allow, allow: b.example, deny: d.example}"),
    ])
    .unwrap();
    for (host, allowed) in [
        ("a", true),
        ("b", true),
        ("c", true),
        ("d", false),
        ("e", false),
    ] {
        assert_eq!(
            allows(&policy, &format!("{host}.example")),
            allowed,
            "{host}"
        );
    }
    assert_eq!(policy.network().rule_counts(), (4, 1));
    assert_eq!(policy.included_files().len(), 3);
}

#[test]
fn a_bad_inclusion_is_refused_at_its_own_line() {
    for (files, hint) in [
        (
            &[
                ("a.yaml", "extends: b.yaml"),
                ("b.yaml", "extends: ./a.yaml"),
            ][..],
            "in a circle",
        ),
        (&[("a.yaml", "extends: gone.yaml")], "cannot read"),
        (
            &[("a.yaml", "extends: https://a.example/p.yaml")],
            "fetches nothing",
        ),
        (
            &[("a.yaml", "network: {deny: {file: .}}")],
            "not a regular file",
        ),
        (
            &[
                ("a.yaml", "network: {deny: {file: l}}"),
                ("l", "a.example\nhttp://b.example/"),
            ],
            "l:2:1",
        ),
    ] {
        let shown = load_files(files).unwrap_err().to_string();
        assert!(shown.contains(hint), "{shown}");
    }
}

#[test]
fn each_kind_of_list_keeps_its_meaning() {
    let list = "\u{FEFF}# comment\r\nA.example. # why\r\n.squid.example\r\nb.example, c.example:22\r\n\
                127.0.0.1 localhost\r\n::1 ip6-localhost\r\nfe80::1%lo0 localhost\r\n0.0.0.0 0.0.0.0\r\n\
                0.0.0.0\tads.example more.example\r\n8.8.8.8 8.8.4.4\r\n";
    let policy = load_files(&[("p.yaml", "network: {allow: [{file: l}]}"), ("l", list)]).unwrap();
    let listed = "a.example squid.example x.y.squid.example b.example c.example:22 ads.example more.example 8.8.8.8 8.8.4.4";
    assert!(listed.split(' ').all(|host| allows(&policy, host)));
    assert_eq!(policy.network().rule_counts(), (9, 0));

    let policy = load_files(&[
        ("p.yaml", "network: {allow: {file: l, subdomains: yes}}"),
        ("l", list),
    ])
    .unwrap();
    assert!(allows(&policy, "x.a.example") && allows(&policy, "x.c.example:22"));
}

#[test]
fn two_stars_start_two_labels_down() {
    let policy = load("network: {allow: {host: '*.a.example', except: '*.*.a.example'}}");
    assert!(allows(&policy, "x.a.example"));
    assert!(!allows(&policy, "y.x.a.example") && !allows(&policy, "a.example"));
}

/// Trust records and audit logs hold these, so they must stay the same from release to release.
#[test]
fn the_hashes_of_the_same_files_never_change() {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in [
        ("a.txt", "a.example\n"),
        ("b.txt", "b.example\n"),
        ("base.yaml", "network: {deny: {file: b.txt}}\n"),
    ] {
        std::fs::write(folder.path().join(name), text).unwrap();
    }
    let text = "network: {allow: {file: a.txt}}\r\nextends: base.yaml\r\n";
    let loader = Loader::new().file(folder.path().join("policy.yaml"), text);
    let policy = loader.allow("c.example").load().unwrap();
    assert_eq!(
        policy.files_hash(),
        "bc1cd0658ff9bd776842d2246386bf8312b72bbbe06fcf67c4fb81da8985a966"
    );
    assert_eq!(
        policy.hash(),
        "13bf49b74aa0b258ba29f7c17b8c25373d29a46095b38827bbbac99e6baaf8c3"
    );
}
