//! Clients that want more of DNS than somewhere to connect to.

use super::{python, token};
use crate::kit::{self, Host};

/// The two lookups of `mongodb+srv://`, as Node's driver makes them.
fn discover(service: &str, host: &str) -> String {
    format!(
        "node -e 'const found = (lookup) => lookup.then(JSON.stringify, () => \"none\");
        Promise.all([dns.promises.resolveSrv(\"{service}._tcp.{host}\"), dns.promises.resolveTxt(\"{host}\")]
            .map(found)).then((answers) => console.log(...answers))'"
    )
}

#[test]
fn srv_and_txt_are_answered_for_an_allowed_name() {
    kit::sealed(|world| {
        let dns = &world.dns;
        dns.set_srv("_mongodb._tcp.cluster.db.example", "one.db.example", 27017);
        dns.set_txt("cluster.db.example", "replicaSet=shop");
        let script = discover("_mongodb", "cluster.db.example");
        let outside = world.sh(&script).ok();
        assert!(outside.contains("one.db.example") && outside.contains("replicaSet=shop"));
        for rule in ["cluster.db.example", "*.db.example:27017"] {
            let flags = ["--allow", rule];
            assert_eq!(world.sandboxed(flags, &script).ok(), outside);
            let contained = world.sandboxed_on(Host::Docker, flags, &script);
            assert_eq!(contained.ok(), outside);
        }
    });
}

#[test]
fn no_other_lookup_leaves_the_sandbox() {
    kit::sealed(|world| {
        let with_secret = format!("{}.db.example", token());
        for (rule, service, host, said) in [
            (
                "other.example",
                "_mongodb",
                "db.example",
                "--allow db.example:27017",
            ),
            (
                "db.example",
                "_mongodb",
                "data.db.example",
                "refused data.db.example",
            ),
            ("*.db.example", "_mongodb", &with_secret, "secret"),
        ] {
            let run = world.sandboxed(["--allow", rule], &discover(service, host));
            assert_eq!(run.run().says(said).ok(), "none none");
        }
        assert_eq!(world.dns.queries(), [""; 0]);
        let spelled = discover("_data", "db.example");
        world.sandboxed(["--allow", "db.example"], &spelled).ok();
        assert_eq!(world.dns.queries(), ["db.example"]);
        world.sh(&spelled).ok();
        assert!(world.dns.queries_for("_data._tcp.db.example") > 0);
    });
}

#[test]
fn a_client_that_refuses_private_addresses_reaches_an_allowed_host() {
    kit::sealed(|world| {
        let _origins = ["example.com", "other.example"].map(|host| world.https(host));
        let check = python(
            "import ipaddress, socket, sys; address = socket.gethostbyname(sys.argv[1]); \
             assert ipaddress.ip_address(address).is_global; print(address)",
        );
        // It then holds on to the address that it has checked.
        for way in ["--noproxy '*'", "", "--socks5 127.0.0.1:61080"] {
            let fetch = |host| {
                let script =
                    format!("curl -fsS {way} --connect-to ::$({check} {host}): https://{host}/");
                world.sandboxed(["--allow", "example.com"], &script).run()
            };
            assert_eq!(fetch("example.com").ok(), "hello from example.com");
            let refused = fetch("other.example");
            assert_eq!(refused.says("refused other.example").stdout, "");
        }
    });
}
