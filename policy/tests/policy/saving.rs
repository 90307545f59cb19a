//! One policy, saved and typed in the ways that people do.

use egressd_policy::Loader;

const CLEAN: &str = "version: 1
network:
  allow:
    - xn--bcher-kva.example
    - \"*.example.org\"
  deny:
    - bad.example.org
dlp:
  output: \"off\"
audit:
  max_size: 2GiB
";

fn meaning(content: impl Into<Vec<u8>>) -> String {
    let policy = Loader::new().file("policy.yaml", content).load();
    policy
        .unwrap_or_else(|mistakes| panic!("{mistakes}"))
        .to_yaml()
        .unwrap()
}

#[test]
fn every_encoding_means_the_same() {
    let windows = format!("\u{FEFF}{}", CLEAN.replace('\n', "\r\n"));
    let utf16 = |text: &str, bytes: fn(u16) -> [u8; 2]| {
        text.encode_utf16().flat_map(bytes).collect::<Vec<_>>()
    };
    for content in [
        utf16(&windows, u16::to_le_bytes),
        utf16(&windows, u16::to_be_bytes),
        utf16(CLEAN, u16::to_le_bytes),
        CLEAN.replace('\n', "\r").into_bytes(),
        windows.into_bytes(),
    ] {
        assert_eq!(meaning(content), meaning(CLEAN));
    }
}

#[test]
fn every_spelling_means_the_same() {
    for (clean, typed) in [
        ("\n", "  \n\n"),
        ("xn--bcher-kva.example", "Bücher.Example."),
        ("\"*.example.org\"", "' *.EXAMPLE.org '"),
        ("\n    - bad.example.org", " bad.example.org"),
        ("network:", "Network:"),
        ("\"off\"", "off"),
        ("\"off\"", "No"),
        ("\"off\"", "false"),
        ("2GiB", "2G"),
        ("2GiB", "2 GiB"),
        (
            "version: 1",
            "---\nversion: '1'\nuse:\ntests: []\nextends: ~",
        ),
    ] {
        assert_eq!(
            meaning(CLEAN.replace(clean, typed)),
            meaning(CLEAN),
            "{typed}"
        );
    }
}

#[test]
fn json_with_comments_and_trailing_commas_means_the_same() {
    let json = "// A \"policy\".\n{\n\t\"network\":{ /* ü */\n\t\t\"allow\": [\"bücher.example\", \"*.example.org\",], // two
        \"deny\": \"bad.example.org\",},\n\t\"dlp\": {\"output\":false}, \"audit\": {\"max_size\":2147483648},\n}";
    assert_eq!(meaning(json), meaning(CLEAN));
    assert!(
        meaning(r#"{"network": {"allow": {"host": "a.example", "paths": "/**/a/*/b"}}}"#)
            .contains("/**/a/*/b")
    );
}
