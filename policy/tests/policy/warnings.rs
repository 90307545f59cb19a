use crate::composing::load_files;

fn warnings(network: &str) -> Vec<String> {
    let policy = load_files(&[("policy.yaml", &format!("network: {{{network}}}"))]).unwrap();
    policy
        .warnings()
        .iter()
        .map(|warning| warning.message.clone())
        .collect()
}

#[test]
fn a_doubtful_rule_is_pointed_out() {
    for (network, hint) in [
        ("allow: ['*.com']", "anyone can get a name"),
        ("allow: ['*.co.uk']", "anyone can get a name"),
        ("allow: ['*.github.io']", "anyone can get a name"),
        ("allow: ['*.amazonaws.com']", "anyone can get a name"),
        ("allow: ['*:443']", "every host"),
        ("allow: [0.0.0.0/0]", "very wide"),
        ("allow: [a.b.example], deny: ['*.example']", "never apply"),
        (
            "allow: ['*.b.example:22'], deny: ['*.b.example:1-100']",
            "never apply",
        ),
        ("allow: [10.1.0.0/16]", "address guard"),
        ("allow: [169.254.169.254]", "address guard"),
        (
            "allow: [a.example, {host: a.example, methods: GET}]",
            "restrict nothing",
        ),
        (
            "deny: [{host: a.example, except: '*.example'}]",
            "never apply",
        ),
        (
            "deny: [{host: '*.a.example', except: b.example}]",
            "lies outside",
        ),
    ] {
        let found = warnings(network);
        assert!(
            found.len() == 1 && found[0].contains(hint),
            "{network}: {found:?}"
        );
    }
}

#[test]
fn a_sound_rule_is_not() {
    for network in [
        "allow: ['*.example.com', '*.corp.internal', acme.github.io, 10.1.2.3:5432], deny: ['*.com:25', '*.zip']",
        "allow: [a.b.example], deny: [{host: '*.example', except: a.b.example}]",
        "allow: [a.example], deny: [a.example:80, {host: a.example, methods: PUT}]",
        "allow: ['*.a.example'], deny: [x.a.example]",
        "allow: [10.0.0.0/8], allow_private: [10.0.0.0/8]",
    ] {
        assert_eq!(warnings(network), [""; 0], "{network}");
    }
}

#[test]
fn a_list_that_a_failed_download_left_empty_is_pointed_out() {
    let policy = load_files(&[("policy.yaml", "network: {deny: {file: l}}"), ("l", "")]).unwrap();
    assert_eq!(policy.warnings()[0].message, "this file lists no host");
}
