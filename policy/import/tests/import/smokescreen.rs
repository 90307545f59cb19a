use proptest::prelude::*;
use proptest::sample::select;

use crate::{connects, is_listed, load, patterns, public_address, targets};

fn role() -> impl Strategy<Value = (&'static str, Vec<String>)> {
    (
        select(&["open", "report", "enforce"][..]),
        patterns(&["", "*."]),
    )
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn each_role_may_reach_exactly_what_it_could(
        service in role(),
        default in prop::option::of(role()),
        allowed in patterns(&["", "*."]),
        denied in patterns(&["", "*."]),
    ) {
        let spell = |(action, own): &(&str, Vec<String>)| format!("action: {action}, allowed_domains: {:?}", [&own[..], &["127.0.0.1".into()]].concat());
        let policy = load(&format!(
            "version: v1\nservices: [{{name: ci, {}}}]\ndefault: {{{}}}\nglobal_allow_list: {allowed:?}\nglobal_deny_list: {denied:?}",
            spell(&service),
            default.as_ref().map(spell).unwrap_or_default(),
        ));
        prop_assert_eq!(policy.clients().named("default").is_some(), default.is_some());
        for (name, (action, own)) in [("ci", service)].into_iter().chain(default.map(|role| ("default", role))) {
            let network = policy.clients().named(name).unwrap().policy().network();
            for (host, port) in targets() {
                let passes = is_listed(&own, host) || !is_listed(&denied, host) && (is_listed(&allowed, host) || action != "enforce");
                prop_assert_eq!(connects(network, host, port, public_address()), passes, "{} to {}:{}", name, host, port);
            }
            for refused in ["127.0.0.1", "10.0.0.1", "2606:4700::1"] {
                prop_assert!(!connects(network, refused, 443, public_address()), "{}", refused);
            }
        }
    }
}
