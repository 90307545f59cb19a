//! The `filesystem`, `env` and `limits` sections.

use std::time::Duration;

use egressd_policy::{Loader, Policy};

fn load(text: &str) -> Result<Policy, String> {
    Loader::new()
        .file("p.yaml", text)
        .load()
        .map_err(|mistakes| mistakes.to_string())
}

#[test]
fn the_sections_are_read_and_written_back_alike() {
    let policy = load(
        "filesystem: {write: ['${OUT:-~/out}'], hide: '**/.env', read: []}\n\
         env: {allow: [LC_*], deny: [AWS_*], set: {CI: 1, EMPTY: ''}}\n\
         limits: {memory: 2GiB, pids: 512, cpu: 150 %, io: 5MB/s, timeout: 10m, best_effort: yes}\n",
    );
    let policy = policy.unwrap();
    for policy in [load(&policy.to_yaml().unwrap()).unwrap(), policy] {
        assert_eq!(policy.filesystem().write, ["${OUT:-~/out}"]);
        assert_eq!(policy.filesystem().hide, ["**/.env"]);
        assert_eq!(policy.filesystem().read, Some(Vec::new()));
        assert_eq!(
            (&*policy.env().set["CI"], &*policy.env().set["EMPTY"]),
            ("1", "")
        );
        let limits = policy.limits();
        assert_eq!(
            [limits.memory, limits.pids, limits.cpu, limits.io],
            [2 << 30, 512, 150, 5_000_000].map(Some)
        );
        assert_eq!(
            (limits.timeout, limits.best_effort),
            (Some(Duration::from_secs(600)), true)
        );
    }
}

#[test]
fn a_bare_tilde_is_the_home_folder_and_not_yamls_null() {
    for text in [
        "filesystem: {hide: [~]}",
        "filesystem:\n  hide: ~\n",
        "filesystem:\n  write:\n  hide:\n    - ~\n",
    ] {
        let policy = load(text).unwrap();
        assert_eq!(policy.filesystem().hide, ["~"], "{text}");
        assert!(policy.filesystem().write.is_empty(), "{text}");
    }
}

#[test]
fn what_would_be_misread_is_refused() {
    for (text, says) in [
        ("filesystem: {hide: ['a/[b']}", "not a valid glob"),
        ("filesystem: {watch: {deny: {id: a}}}", "no `paths`"),
        (
            "filesystem: {watch: {deny: {paths: a, operations: []}}}",
            "never apply",
        ),
        (
            "filesystem: {watch: {deny: {paths: a, operations: delte}}}",
            "delete",
        ),
        ("filesystem: {watch: [a]}", "expected"),
        ("filesystem: {hide: ['~.ssh']}", "must be followed"),
        ("filesystem: {hide: ['~\\.ssh']}", "backslash"),
        ("filesystem:\n  hide: .env, keys", "several paths"),
        ("env: {deny: [A=b]}", "a variable's name"),
        ("env: {set: {A: 1, A: 2}}", "set twice"),
        ("limits: {memory: 512}", "1MiB or more"),
        ("limits: {cpu: 2}", "50% or 200%"),
        ("limits: {pids: 0}", "number of processes"),
    ] {
        let mistakes = load(text).unwrap_err();
        assert!(mistakes.contains(says), "{text}: {mistakes}");
    }
}

#[test]
fn the_trash_is_a_switch_or_a_mapping_and_is_written_back_alike() {
    let states = |text: &str| {
        let policy = load(text).unwrap();
        let again = load(&policy.to_yaml().unwrap()).unwrap();
        let [trash, again] = [&policy, &again].map(|policy| &policy.filesystem().trash);
        [false, true].map(|is_ci| {
            assert_eq!(trash.in_force(is_ci), again.in_force(is_ci), "{text}");
            trash.in_force(is_ci).map(|settings| settings.max_size)
        })
    };
    assert_eq!(states("version: 1"), [Some(10 << 30), None]);
    assert_eq!(states("filesystem: {trash: yes}"), [Some(10 << 30); 2]);
    assert_eq!(states("filesystem: {trash: false}"), [None; 2]);
    let mapping = "{max_size: 1MiB, max_age: 2d, on_full: delete, exclude: dist, keep: ['**']}";
    assert_eq!(
        states(&format!("filesystem: {{trash: {mapping}}}")),
        [Some(1 << 20); 2]
    );
    for (value, hint) in [
        ("maybe", "unknown value"),
        ("", "missing"),
        ("[dist]", "single value"),
        ("{max_sise: 1G}", "max_size"),
        ("{max_age: 7}", "length of time"),
        ("{on_full: drop}", "unknown value"),
        ("{exclude: ['../x']}", "only the workspace"),
        ("{keep: ['~/x']}", "only the workspace"),
        ("{exclude: ['[x']}", "glob"),
    ] {
        let shown = load(&format!("filesystem:\n  trash: {value}\n")).unwrap_err();
        assert!(shown.contains(hint), "{value}\n{shown}");
    }
}

#[test]
fn watch_is_a_switch_or_rules_and_is_written_as_it_was_read() {
    let load = |text: &str| load(text).unwrap();
    assert!(load("filesystem: {watch: on}").filesystem().watch.is_on);
    assert!(!load("filesystem: {}").filesystem().watch.is_on);
    let text =
        "filesystem: {watch: {deny: keys, ask: [{id: a, paths: [b, c], operations: Delete}]}}";
    for policy in [load(text), load(&load(text).to_yaml().unwrap())] {
        let watch = &policy.filesystem().watch;
        assert!(watch.is_on);
        assert_eq!(watch.deny[0].operations, egressd_policy::FileOperation::ALL);
        assert_eq!(
            watch.ask[0].operations,
            [egressd_policy::FileOperation::Delete]
        );
        assert_eq!(watch.ask[0].id.as_deref(), Some("a"));
    }
}
