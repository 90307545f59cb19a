use egressd_policy::{ClientEvidence, IdentifyError, Loader, Policy};
use sha2::{Digest, Sha256};

use crate::{allows, load};

fn hash(token: &str) -> String {
    Sha256::digest(token)
        .iter()
        .map(|byte| format!("{byte:02X}"))
        .collect()
}

fn identify(
    policy: &Policy,
    token: Option<&str>,
    certificate: &[&str],
    source: &str,
) -> Result<String, IdentifyError> {
    let mut claim = ClientEvidence::default();
    token
        .into_iter()
        .for_each(|token| claim.set_token(token.as_bytes()));
    claim.certificate_names = certificate.iter().map(|name| name.to_string()).collect();
    claim.source = source.parse().ok();
    policy
        .clients()
        .identify(&claim)
        .map(|client| client.name().to_string())
}

#[test]
fn a_token_beats_a_certificate_which_beats_the_narrowest_source() {
    let clients = format!(
        "clients:
           token: {{token_sha256: ['{}', '{}  -']}}
           certified: {{certificate: 'spiffe://corp/agent'}}
           wide: {{source: 10.0.0.0/8}}
           narrow: {{source: 10.1.0.0/16}}",
        hash("old"),
        hash("new"),
    );
    let (policy, name) = (load(&clients), ["spiffe://corp/agent"]);
    assert_eq!(
        identify(&policy, Some("old"), &name, "10.1.0.1").unwrap(),
        "token"
    );
    assert_eq!(identify(&policy, Some("new"), &[], "").unwrap(), "token");
    assert_eq!(
        identify(&policy, None, &name, "10.1.0.1").unwrap(),
        "certified"
    );
    assert_eq!(
        identify(&policy, None, &["other"], "::ffff:10.1.0.1").unwrap(),
        "narrow"
    );
    assert_eq!(identify(&policy, None, &[], "10.2.0.1").unwrap(), "wide");
    assert_eq!(
        identify(&policy, None, &[], "11.0.0.1"),
        Err(IdentifyError::Unknown)
    );

    let with_default = load(&format!("{clients}\n           default:"));
    assert_eq!(
        identify(&with_default, None, &[], "11.0.0.1").unwrap(),
        "default"
    );
    assert_eq!(
        identify(&with_default, Some("revoked"), &[], "10.1.0.1"),
        Err(IdentifyError::WrongToken)
    );
}

#[test]
fn a_clients_lists_add_up_and_a_global_deny_wins() {
    let yaml = "clients:
          a: {source: 10.0.0.1, network: {allow: [a.example, banned.example], deny: shared.example}}
          b: {source: 10.0.0.2, network: {default: allow}, dlp: {requests: report}}
network: {allow: shared.example}
dlp: {responses: redact}";
    let policy = Loader::new()
        .file("p.yaml", yaml)
        .deny("banned.example")
        .load()
        .unwrap();
    let [a, b] = ["a", "b"].map(|name| policy.clients().named(name).unwrap().policy());
    let verdicts = |policy| {
        ["a", "shared", "banned", "other"].map(|name| allows(policy, &format!("{name}.example")))
    };
    assert_eq!(verdicts(&policy), [false, true, false, false]);
    assert_eq!(verdicts(a), [true, false, false, false]);
    assert_eq!(verdicts(b), [true, true, false, true]);
    assert_eq!(b.dlp().responses, policy.dlp().responses);
    assert_ne!(b.dlp().requests, policy.dlp().requests);
}

#[test]
fn mistakes_in_clients_and_credentials_are_named() {
    let cases = [
        (
            "clients: {a: {network: {allow: a.example}}}",
            "no caller could be",
        ),
        (
            "clients: {a: {source: 10.0.0.0/8}, b: {source: 10.0.0.0/8}}",
            "already identifies the client a",
        ),
        ("clients: {a: {source: a.example}}", "address or a range"),
        ("clients: {default: {quotas: {requests: 100}}}", "100/s"),
        ("clients: {default: {filesystem: {}}}", "unknown key"),
        ("credentials: [{env: KEY}]", "no `hosts`"),
        (
            "credentials: [{env: KEY, hosts: a.example, file: f, command: c}]",
            "one source",
        ),
        (
            "{credentials: [{env: KEY, hosts: a.example}], network: {passthrough: a.example}}",
            "not inspected",
        ),
    ];
    for (yaml, hint) in cases {
        let shown = Loader::new()
            .file("p.yaml", yaml)
            .load()
            .unwrap_err()
            .to_string();
        assert!(shown.contains(hint), "{yaml}\n{shown}");
    }
}

#[test]
fn a_token_or_password_in_a_policy_is_never_shown() {
    let secret = &hash("secret")[..20];
    for yaml in [
        format!("clients: {{a: {{token_sha256: x{secret}}}}}"),
        format!("network: {{upstream_proxy: 'socks5://user:{secret}@proxy.example'}}"),
        format!("network: {{upstream_proxy: 'http://user:{secret}@proxy.example', alow: []}}"),
    ] {
        let mistakes = Loader::new().file("p.yaml", yaml).load().unwrap_err();
        assert!(
            !format!("{mistakes} {mistakes:?}").contains(secret),
            "{mistakes}"
        );
    }
    let policy = load(&format!(
        "network: {{upstream_proxy: 'http://user:{secret}@proxy.example'}}"
    ));
    assert!(!format!("{policy:?} {}", policy.to_yaml().unwrap()).contains(secret));
}
