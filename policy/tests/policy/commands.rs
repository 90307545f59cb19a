//! The `commands` section.

use egressd_policy::{Loader, Policy, Program};

use crate::load;

/// `line` starts with a name, which is installed, or with a path, which is not.
fn verdict(policy: &Policy, line: &str) -> String {
    let words: Vec<_> = line.split(' ').collect();
    let mut program = Program::named(words[0], &words[1..]);
    if let Some((_, name)) = words[0].rsplit_once('/') {
        program.installed_names.clear();
        program.other_names.push(name.into());
        program.paths.push(words[0].into());
    }
    let rules = policy.commands().at("/project".as_ref());
    let verdict = rules.decide(&[program]);
    format!("{} {}", verdict.action.as_str(), verdict.rule)
}

#[test]
fn deny_beats_ask_beats_allow_and_all_survive_being_written_back() {
    let policy = load(
        "use: strict\ncommands:
  allow: [git, '[', 'python3*', ./scripts/**, su, kill, {name: npm, except: {name: '*', args: publish}}]
  ask: [{name: git, args: ^push}]
  deny:
    - {id: force, name: [git, hg], args: '^push.* --force', except: [{name: git, args: scratch$}]}
    - '**/deploy-{a,b}'
  permit: [su, kill]",
    );
    for policy in [load(&policy.to_yaml().unwrap()), policy] {
        for (line, expected) in [
            ("git status", "allow allow:git"),
            ("git push", "ask ask:git:^push"),
            ("git push a\nb --force", "deny force"),
            ("git push --force scratch", "ask ask:git:^push"),
            ("/tmp/git push --force scratch", "deny force"),
            ("/tmp/git status", "deny default"),
            ("/tmp/git push", "deny default"),
            ("PKILL", "deny strict:kill"),
            ("GIT status", "deny default"),
            ("[ -e x ]", "allow allow:["),
            ("python3.12", "allow allow:python3*"),
            ("python", "deny default"),
            ("npm test", "allow allow:npm"),
            ("npm publish", "deny default"),
            ("/project/scripts/a/b", "allow allow:./scripts/**"),
            ("/project/scripts-2/a", "deny default"),
            ("/project/scripts/deploy-b", "deny deny:**/deploy-{a,b}"),
            ("su", "allow allow:su"),
            ("sudoedit", "deny builtin:sudo"),
            ("kill", "allow allow:kill"),
            ("pkill", "deny strict:kill"),
            ("mkfs.ext4", "deny strict:administration"),
        ] {
            assert_eq!(verdict(&policy, line), expected, "{line}");
        }
    }
}

#[test]
fn what_no_rule_covers_follows_the_default() {
    for (section, expected) in [
        ("", "allow default"),
        ("{allow: []}", "deny default"),
        ("{allow: [git], default: ask}", "ask default"),
        ("{default: Deny}", "deny default"),
        ("{deny: ls, permit: ls}", "deny deny:ls"),
    ] {
        assert_eq!(
            verdict(&load(&format!("commands: {section}")), "ls"),
            expected,
            "{section}"
        );
    }
}

#[test]
fn a_rule_that_could_never_match_is_refused() {
    for (entry, says) in [
        ("git push", "{name: git, args: '^push'}"),
        ("/bin/rm -rf /", "with arguments"),
        ("'a, b'", "several programs"),
        ("''", "not a program"),
        ("scripts/", "folder/*"),
        ("$HOME/bin/x", "not expanded"),
        ("'a[b'", "not a valid glob"),
        ("{args: x}", "has no `name`"),
        ("{name: a, args: b, args0: c}", "not both"),
        ("{name: []}", "would never apply"),
        ("{name: rm, args: '*.log'}", "not a valid regex"),
        ("{name: rm, args: '(?!x)'}", "use `except`"),
        ("{name: rm, args: [a, b]}", "single value"),
    ] {
        let text = format!("commands: {{deny: [{entry}]}}");
        let mistakes = Loader::new()
            .file("p.yaml", text)
            .load()
            .unwrap_err()
            .to_string();
        assert!(mistakes.contains(says), "{entry}: {mistakes}");
    }
}

#[test]
fn check_warns_of_what_does_not_do_as_it_reads() {
    let warnings = |section: &str| {
        let loader = Loader::new().file("p.yaml", format!("commands: {section}"));
        let policy = loader.with_warnings().load().unwrap();
        policy
            .warnings()
            .iter()
            .map(ToString::to_string)
            .collect::<String>()
    };
    for (section, says) in [
        ("{allow: [sudo]}", "builtin:sudo beats it"),
        ("{deny: ['g*'], ask: [git]}", "deny:g* beats it"),
        ("{deny: [cd]}", "built in"),
        ("{deny: [git], permit: [git]}", "lifts only those"),
        ("{allow: [git], default: allow}", "changes nothing"),
        ("{ask: [{name: git, args: ^git push}]}", "own name"),
        (r"{ask: [{name: git, args: '\w{500}{500}'}]}", "too large"),
    ] {
        assert!(
            warnings(section).contains(says),
            "{section}: {}",
            warnings(section)
        );
    }
    assert_eq!(
        warnings("{allow: [git, ssh], ask: {name: git, args: ^push}, permit: ssh}\nuse: strict"),
        ""
    );
}

#[test]
fn a_regex_that_is_too_large_counts_against_the_program() {
    let large = r"[{id: large, name: ls, args: '\w{500}{500}'}]";
    assert_eq!(
        verdict(&load(&format!("commands: {{deny: {large}}}")), "ls"),
        "deny large"
    );
    assert_eq!(
        verdict(&load(&format!("commands: {{allow: {large}}}")), "ls"),
        "deny default"
    );
}
