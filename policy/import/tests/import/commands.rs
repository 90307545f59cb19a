//! Command rules, against plain models of the originals'.

use egressd_import::Kind;
use egressd_policy::Action::{self, Allow, Ask, Deny};
use egressd_policy::{Policy, Program};
use proptest::prelude::*;
use proptest::sample::{select, subsequence};

use crate::{import, load};

const PROGRAMS: &[&str] = &[
    "/x/bin/git",
    "/x/bin/GIT",
    "/x/bin/rm",
    "/x/opt/a/rm",
    "/x/bin/go",
    "/x/bin/ls",
];
const ARGUMENTS: &[&[&str]] = &[
    &[],
    &[""],
    &["push"],
    &["push", "-rf"],
    &["push -rf"],
    &["push", "\n", "-rf"],
    &["push", "origin"],
    &["pushed", "origin"],
    &["status"],
    &["status", "push"],
    &["-rfv", "a"],
    &["a -rf"],
];

fn name_of(path: &str) -> &str {
    path.rsplit('/').next().unwrap()
}

/// Whether the result decides each command as `model` does, or where not exact, at least as hard.
fn compare(
    original: &str,
    is_exact: impl Fn(&str, &[&str]) -> bool,
    model: impl Fn(&str, &[&str]) -> Action,
) -> Result<(), TestCaseError> {
    let rules = load(original).commands().at("/x/project".as_ref());
    for path in PROGRAMS {
        for arguments in ARGUMENTS {
            let mut program = Program::named(name_of(path), arguments);
            program.paths.push(path.into());
            let (result, expected) = (rules.decide(&[program]).action, model(path, arguments));
            prop_assert!(
                result == expected || result > expected && !is_exact(path, arguments),
                "{path} {arguments:?}: {result:?}, not {expected:?}\n{original}\n{}",
                import(original).policy
            );
        }
    }
    Ok(())
}

fn action(word: &str) -> Action {
    match word {
        "allow" | "audit" => Allow,
        "approve" | "require_approval" => Ask,
        _ => Deny,
    }
}

type NameTest = fn(&str) -> bool;
type TextTest = fn(&str) -> bool;

/// The last three cannot be put exactly.
const NAMES: &[(&str, NameTest)] = &[
    ("git", |path| name_of(path).eq_ignore_ascii_case("git")),
    ("RM", |path| name_of(path) == "rm"),
    ("{ls,go}", |path| matches!(name_of(path), "ls" | "go")),
    ("g*", |path| name_of(path).starts_with('g')),
    ("*", |_| true),
    ("/x/bin/rm", |path| path == "/x/bin/rm"),
    ("/x/opt/**", |path| path.starts_with("/x/opt/")),
    ("/x/o**m", |path| path == "/x/opt/a/rm"),
    ("bin/rm", |_| false),
    ("git push", |_| false),
];
const PATTERNS: &[(&str, TextTest)] = &[
    ("^push", |text| text.starts_with("push")),
    ("push ", |text| text.contains("push ")),
    ("(?i)STATUS", |text| text.contains("status")),
    ("PUSH", |_| false),
    ("push.*-rf", |text| {
        text.lines()
            .any(|line| line.starts_with("push") && line.contains("-rf"))
    }),
    ("^$", str::is_empty),
];
/// Whether each covers a command at the top, and one further down.
const CONTEXTS: &[(&str, [bool; 2])] = &[
    ("[]", [true, true]),
    ("[]", [true, true]),
    ("[]", [true, true]),
    ("[nested, direct]", [true, true]),
    ("{min_depth: 0, max_depth: -1}", [true, true]),
    ("[direct]", [true, false]),
    ("{min_depth: 1, max_depth: -1}", [false, true]),
];

type Meaning = fn(&str, &[&str]) -> bool;

const EXACT_CONDITIONS: usize = 9;
const CONDITIONS: &[(&str, Meaning)] = &[
    ("", |_, _| true),
    ("event.cmd in ['rm', 'git']", |name, _| {
        matches!(name, "rm" | "git")
    }),
    ("event.cmd != 'rm'", |name, _| name != "rm"),
    (
        "event.cmd == 'git' && event.argv.size() > 1 && event.argv[1] == 'push'",
        |name, words| name == "git" && words.first() == Some(&"push"),
    ),
    (
        "event.argv[1] in ['status', 'push'] && event.argv[2].endsWith('in')",
        |_, words| matches!(words, ["status" | "push", second, ..] if second.ends_with("in")),
    ),
    (
        "event.cmd == 'rm' || event.argv.exists(a, a.startsWith('-rf'))",
        |name, words| name == "rm" || words.iter().any(|word| word.starts_with("-rf")),
    ),
    (
        "event.argv.exists(a, a == 'push' || a.contains(' '))",
        |_, words| {
            words
                .iter()
                .any(|word| *word == "push" || word.contains(' '))
        },
    ),
    ("size(event.argv) >= 3", |_, words| words.len() >= 2),
    ("event.argv[1] == ''", |_, words| words.first() == Some(&"")),
    (
        "event.argv.size() > 1 && !(event.argv[1] in ['status'])",
        |_, words| words.first().is_some_and(|word| *word != "status"),
    ),
    (
        "!(event.argv[1] == 'push') || event.argv[2] == '-rf'",
        |_, words| {
            words.first().is_some_and(|word| *word != "push") || words.get(1) == Some(&"-rf")
        },
    ),
    (
        "event.argv[1].startsWith('p') && event.argv[1].endsWith('h')",
        |_, words| words.first() == Some(&"push"),
    ),
    (
        "event.argv[1] == 'push' && event.argv.exists(a, a == '-rf')",
        |_, words| words.first() == Some(&"push") && words.contains(&"-rf"),
    ),
    ("event.argv.exists(a, a.matches('^-r.$'))", |_, words| {
        words.contains(&"-rf")
    }),
    ("event.argv[1].matches('sh.+rf')", |_, words| {
        words.first() == Some(&"push -rf")
    }),
    ("event.argv.exists(a, a.startsWith('g'))", |name, _| {
        name.starts_with('g')
    }),
    ("event.argv.all(a, a != 'push')", |_, words| {
        !words.contains(&"push")
    }),
    ("event.raw.contains('push')", |_, words| {
        words.concat().contains("push")
    }),
];

fn some_of(count: usize) -> impl Strategy<Value = Vec<usize>> {
    subsequence((0..count).collect::<Vec<_>>(), 0..3)
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn agentsh_is_never_widened_and_plain_rules_convert_exactly(
        rules in prop::collection::vec(
            (some_of(NAMES.len()), some_of(PATTERNS.len()), 0..CONTEXTS.len(), select(&["allow", "audit", "approve", "deny", "redirect"][..])),
            0..6,
        ),
    ) {
        let mut original = "version: 1\ncommand_rules:\n".to_owned();
        for (names, patterns, context, decision) in &rules {
            let names: Vec<_> = names.iter().map(|&at| NAMES[at].0).collect();
            let patterns: Vec<_> = patterns.iter().map(|&at| PATTERNS[at].0).collect();
            let context = CONTEXTS[*context].0;
            original += &format!("- {{commands: {names:?}, args_patterns: {patterns:?}, context: {context}, decision: {decision}}}\n");
        }
        let is_plain = rules.iter().all(|(names, _, context, _)| {
            CONTEXTS[*context].1 == [true; 2] && names.iter().all(|at| at + 3 < NAMES.len())
        });
        let is_exact = |path: &str, words: &[&str]| is_plain && !path.ends_with("GIT") && !words.contains(&"\n");
        for depth in 0..2 {
            compare(&original, is_exact, |path, words| {
                let first = rules.iter().find(|(names, patterns, context, _)| {
                    (names.is_empty() || names.iter().any(|&at| NAMES[at].1(path)))
                        && (patterns.is_empty() || patterns.iter().any(|&at| PATTERNS[at].1(&words.join(" "))))
                        && CONTEXTS[*context].1[depth]
                });
                first.map_or(Deny, |rule| action(rule.3))
            })?;
        }
    }

    #[test]
    fn agentvault_is_never_widened_and_plain_conditions_convert_exactly(
        rules in prop::collection::vec((0..CONDITIONS.len(), select(&["allow", "require_approval", "deny"][..])), 0..5),
        shims in subsequence(&["git", "rm", "go"][..], 1..=3),
        default in select(&["allow", "require_approval", "deny"][..]),
    ) {
        let mut original = format!("defaults: {{action: {default}}}\nshims: {{binaries: {shims:?}}}\nrules:\n");
        for (condition, effect) in &rules {
            original += &format!("- {{effect: {effect}, match: {{action: shell.exec, cel: {:?}}}}}\n", CONDITIONS[*condition].0);
        }
        let is_plain = rules.iter().all(|(condition, _)| *condition < EXACT_CONDITIONS);
        let is_exact = |path: &str, _: &[&str]| path.ends_with("ls") || is_plain && shims.contains(&name_of(path));
        compare(&original, is_exact, |path, words| {
            let first = rules.iter().find(|(condition, _)| CONDITIONS[*condition].1(name_of(path), words));
            match shims.contains(&name_of(path)) {
                true => action(first.map_or(default, |rule| rule.1)),
                false => Allow,
            }
        })?;
    }
}

fn verdict(policy: &Policy, line: &str) -> (Action, String) {
    let words: Vec<_> = line.split(' ').collect();
    let rules = policy.commands().at("/x".as_ref());
    let verdict = rules.decide(&[Program::named(words[0], &words[1..])]);
    (verdict.action, verdict.rule.into())
}

#[test]
fn a_rule_keeps_its_name_and_a_negation_becomes_an_exception() {
    let policy = load(
        "defaults: {action: allow}\nshims: {binaries: [git]}\nrules:
- {name: read-only, effect: deny, match: {cel: 'event.cmd == \"git\" && !(event.argv[1] in [\"log\"])'}}
- {name: no disks, effect: deny, match: {cel: 'event.cmd == \"mkfs\"'}}",
    );
    assert_eq!(verdict(&policy, "git push"), (Deny, "read-only".into()));
    assert_eq!(verdict(&policy, "git log").0, Allow);
    assert_eq!(verdict(&policy, "mkfs"), (Deny, "deny:mkfs".into()));
}

#[test]
fn a_bad_regex_and_too_many_commands_are_mistakes() {
    let many = format!(
        "commands: [{}]",
        "'{a,b,c,d}{a,b,c,d}{a,b,c,d}',".repeat(40)
    );
    for (selector, says) in [
        ("args_patterns: ['(']", "not a valid regex"),
        (&*many, "too many"),
    ] {
        let found = import(&format!("command_rules: [{{{selector}, decision: deny}}]"));
        let first = &found.differences[0];
        assert!(
            first.kind == Kind::Mistake && first.message.contains(says),
            "{first:?}"
        );
    }
}
