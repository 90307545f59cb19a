//! Hosts, ports and paths.

use std::borrow::Cow;
use std::sync::LazyLock;

use egressd_policy::{Host, Loader, Policy, Target, Verdict};
use percent_encoding::percent_decode_str;

pub(super) const HOSTS: crate::Target = crate::Target {
    name: "hosts",
    check,
    seeds: || {
        super::owned(&[
            "Example.COM.:443",
            "bücher.example",
            "xn--bcher-kva.example:8080",
            "0x7f.1",
            "[::ffff:1.2.3.4]:22",
            "%65xample。com",
            "/public/a/..%2F..;x/admin\\b",
        ])
    },
};

static PATHS: LazyLock<Policy> = LazyLock::new(|| {
    let rules = "network: {allow: [{host: a.example, paths: '/public/**'}, b.example], \
                 deny: [{host: b.example, paths: '/admin/**'}]}";
    Loader::new().file("paths.yaml", rules).load().unwrap()
});

fn check(input: &[u8]) {
    let Ok(text) = str::from_utf8(input) else {
        return;
    };
    if let Ok(host) = Host::parse(text) {
        assert_eq!(
            Host::parse(&host.to_string()).as_ref(),
            Ok(&host),
            "the canonical form is final"
        );
    }
    if let Ok(target) = Target::parse(text, Some(443)) {
        assert_eq!(
            Target::parse(&target.to_string(), None).ok().as_ref(),
            Some(&target)
        );
        let advised = Loader::new().allow(&target.allow_entry()).load().unwrap();
        assert!(
            matches!(advised.network().decide(&target), Verdict::Allow(_)),
            "a refusal's advice works"
        );
    }
    if text.starts_with('/') && !text.contains(['?', '#']) {
        let allows = |host| {
            let target = Target::parse(host, Some(443)).unwrap();
            PATHS
                .network()
                .decide_request(&target, "GET", text)
                .permit()
                .is_ok()
        };
        let top = top_folder(text);
        assert!(
            !allows("a.example") || top == "public",
            "an allow rule holds for a plain server"
        );
        assert!(
            !allows("b.example") || top != "admin",
            "a deny rule holds for a plain server"
        );
    }
}

/// The first segment once dot segments are removed, as RFC 3986 says.
fn top_folder(path: &str) -> Cow<'_, str> {
    let mut segments = Vec::new();
    for segment in path.split('/').skip(1) {
        let name = percent_decode_str(segment).decode_utf8_lossy();
        match &*name {
            "." => {}
            ".." => _ = segments.pop(),
            _ => segments.push(name),
        }
    }
    segments
        .into_iter()
        .find(|name| !name.is_empty())
        .unwrap_or_default()
}
