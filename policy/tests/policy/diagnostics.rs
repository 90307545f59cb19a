use egressd_policy::{Diagnostics, Loader};
use proptest::prelude::*;

fn mistakes(content: impl Into<Vec<u8>>) -> Diagnostics {
    Loader::new()
        .file("policy.yaml", content)
        .load()
        .expect_err("the policy should be refused")
}

#[test]
fn all_mistakes_are_shown_at_once_with_line_text_and_fix() {
    let found = mistakes(
        "version: 2
netwrok:
  mode: enfroce
  allow:
    - fine.example
    - https://user@pasted.example/path
    # a comment
    - 4294967296
    - {host: a.example, method: GET}
  allow_private: [db.internal, 10.1.2.3/8]
",
    );
    let expected = [
        (1, "2", "`1`"),
        (2, "netwrok", "`network`"),
        (3, "enfroce", "`enforce`"),
        (6, "https://user@pasted.example/path", "\"pasted.example\""),
        (8, "4294967296", ""),
        (9, "method", "`methods`"),
        (10, "db.internal", "under `allow`"),
        (10, "10.1.2.3/8", "10.0.0.0/8"),
    ];
    assert_eq!(found.iter().count(), expected.len(), "{found}");
    for (mistake, (line, text, fix)) in found.iter().zip(expected) {
        assert_eq!(
            (mistake.line, mistake.text.as_str()),
            (Some(line), text),
            "{found}"
        );
        assert!(
            mistake.fix.as_deref().unwrap_or_default().contains(fix),
            "{mistake}"
        );
    }
    assert!(found.to_string().contains("policy.yaml:2:1"), "{found}");
}

#[test]
fn each_common_slip_names_its_cause() {
    let cases = [
        (
            "network:\n  allow:\n    - *.example.com\n",
            "put quotes around",
        ),
        ("network:\n\tallow: []\n", "no tab"),
        ("network: {allow: [.example.com]}", "\"*.example.com\""),
        ("network: {allow: ['api.*.com']}", "only at the start"),
        ("network: {allow: ['10.*']}", "10.1.2.0/24"),
        ("network: {allow: [a.example/path]}", "no path"),
        ("network: {allow: ['a.example:http']}", "no valid port"),
        ("network: {allow: a.example b.example}", "its own entry"),
        ("network: {allow: [{id: x}]}", "no `host`"),
        ("network: {allow: [], allow: []}", "given twice"),
        ("network: {hosts: {a.example: b.example}}", "not an address"),
        (
            "network: {allow: {host: a.example, methods: []}}",
            "never apply",
        ),
        (
            "network: {allow: {host: a.example, paths: /x}, passthrough: '*.example'}",
            "not inspected",
        ),
        (
            "network: {deny: {host: a.example, methods: PUT}, inspect: none}",
            "not inspected",
        ),
        ("dlp: {exempt: [{hosts: a.example}]}", "every secret"),
        ("audit: {max_age: 30}", "30d"),
        ("```yaml\nversion: 1\n```", "Markdown"),
        ("version:\u{A0}1\nuse: github", "no-break space"),
        ("- a.example", "expected keys"),
        ("version: 1\n---\nversion: 1", "`---`"),
    ];
    for (yaml, hint) in cases {
        let shown = mistakes(yaml).to_string();
        assert!(shown.contains(hint), "{yaml}\n{shown}");
    }
}

#[test]
fn a_mistake_in_a_flag_names_the_flag() {
    let shown = Loader::new()
        .deny("http://a.example")
        .load()
        .unwrap_err()
        .to_string();
    assert!(
        shown.contains("--deny \"http://a.example\"") && shown.contains("only the host"),
        "{shown}"
    );
}

#[test]
fn another_encoding_is_refused_at_its_line() {
    let found = mistakes(b"network:\n  allow: b\xFCcher.example\n".as_slice());
    assert_eq!(found.iter().next().unwrap().line, Some(2));
}

#[test]
fn deep_nesting_and_alias_bombs_are_refused() {
    assert!(
        mistakes("[".repeat(1_000_000))
            .to_string()
            .contains("nested")
    );
    let mut bomb = "a0: &a0 [x, x, x, x, x, x, x, x]\n".to_owned();
    for level in 1..12 {
        bomb += &format!(
            "a{level}: &a{level} [{}]\n",
            format!("*a{}, ", level - 1).repeat(8)
        );
    }
    assert!(mistakes(bomb).to_string().contains("not valid YAML"));
    let long = format!(
        "a: &a {}\nb: [{}]",
        "x".repeat(50_000),
        "*a,".repeat(10_000)
    );
    assert!(mistakes(long).to_string().contains("repeated too often"));
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn whatever_is_refused_can_be_shown_inertly(
        text in "(network: |allow: |deny: |hosts: |\\{host: |[-\\[\\]{},:*&#'\"é1.\\n \\t]|\\\\e|a){0,24}",
    ) {
        if let Err(found) = Loader::new().file("policy.yaml", text).load() {
            let shown = found.to_string();
            prop_assert!(shown.contains("policy.yaml:") && !shown.contains('\x1b'), "{}", shown);
        }
    }
}
