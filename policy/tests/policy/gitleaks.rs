use egressd_policy::{Diagnostics, Policy, SpannedText};

use crate::composing::load_files;

fn load(toml: &str) -> Result<Policy, Diagnostics> {
    let base =
        "[[rules]]\nid='kept'\nregex='k+'\nkeywords=['k']\n[[rules]]\nid='dropped'\nregex='d+'";
    load_files(&[
        ("policy.yaml", "dlp: {gitleaks: g.toml}"),
        ("g.toml", toml),
        ("base.toml", base),
    ])
}

fn texts(list: &[SpannedText]) -> Vec<&str> {
    list.iter().map(SpannedText::as_str).collect()
}

#[test]
fn a_label_is_never_taken_for_the_secret() {
    for (rule, regex) in [
        ("regex='(key|token)=[a-z]{20,}'", "(key|token)=[a-z]{20,}"),
        (
            "regex='key=([a-z]{20})(?:;|$)'",
            "key=(?P<secret>[a-z]{20})(?:;|$)",
        ),
        (
            "regex='(key)=(\\d+)'\nSECRETGROUP=2",
            "(key)=(?P<secret>[0-9]+)",
        ),
    ] {
        let policy = load(&format!("[[rules]]\nid='a b'\n{rule}")).unwrap();
        let rule = &policy.dlp().rules[0];
        assert_eq!(
            (rule.id.as_str(), rule.regex.as_str()),
            ("gitleaks.a-b", regex)
        );
    }
}

#[test]
fn an_extended_rule_is_merged_and_a_disabled_one_dropped() {
    let policy = load("[extend]\npath='base.toml'\ndisabledRules=['dropped']\n[[rules]]\nid='kept'\nentropy=3\nkeywords=['q']").unwrap();
    let [rule] = &policy.dlp().rules[..] else {
        panic!("{policy:?}")
    };
    assert_eq!(
        (rule.regex.as_str(), rule.entropy, texts(&rule.keywords)),
        ("k+", Some(3.0), vec!["k", "q"])
    );
}

#[test]
fn only_allowlists_that_hold_for_traffic_are_kept_and_the_rest_are_pointed_out() {
    let policy = load(
        "[[rules]]\nid='a'\nregex='a+'\n[rules.allowlist]\nregexes=['own']\nregexTarget='match'
[[allowlists]]\nstopwords=['x.y']\npaths=['docs']
[[allowlists]]\nregexes=['line']\nregexTarget='line'
[[allowlists]]\nregexes=['both']\npaths=['docs']\ncondition='AND'
[[allowlists]]\nregexes=['other']\ntargetRules=['b']
[whitelist]",
    )
    .unwrap();
    let rule = &policy.dlp().rules[0];
    assert_eq!(
        (texts(&rule.ignore), texts(&rule.ignore_match)),
        (vec![r"(?i)x\.y"], vec!["own"])
    );
    let lines: Vec<_> = policy
        .warnings()
        .iter()
        .filter_map(|warning| warning.line)
        .collect();
    assert_eq!(lines, [9, 11, 15, 20]);
}

#[test]
fn a_broken_file_is_refused_at_its_line() {
    for (toml, hint) in [
        ("[[rules]]\nregex='a'", "no `id`"),
        ("[[rules]]\nid='a'", "no `regex`"),
        ("[[rules]]\nid='a'\nregex='a(?!b)'", "g.toml:3"),
        (
            "[[rules]]\nid='a'\nregex='a'\nsecretGroup=1",
            "fewer groups",
        ),
        ("[[rules]]\nid='a'\nregex=\"\\d\"", "three single quotes"),
        (&format!("a={}", "[".repeat(100_000)), "not valid TOML"),
    ] {
        let shown = load(toml).unwrap_err().to_string();
        assert!(shown.contains(hint), "{shown}");
    }
}
