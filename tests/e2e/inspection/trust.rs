//! Whose certificate each side sees, and what happens when it does not trust it.

use std::os::unix::fs::PermissionsExt;

use super::{curl, inspecting, serve_policy};
use crate::kit::{self, Ca};

#[test]
fn with_inspect_needed_a_gateway_decrypts_only_what_its_rules_need() {
    kit::sealed(|world| {
        world.https("plain.example.com");
        world.https("ruled.example.com");
        let gateway = serve_policy(
            world,
            "network: {inspect: needed, allow: [plain.example.com, {host: ruled.example.com, methods: GET}]}",
        );
        gateway.curl(["https://plain.example.com/"]).ok();
        curl(&gateway, ["https://plain.example.com/"])
            .run()
            .fails_with("certificate");
        curl(&gateway, ["https://ruled.example.com/"])
            .run()
            .says("hello from ruled.example.com");
    });
}

#[test]
fn the_gateways_ca_is_private_and_outlives_it() {
    kit::sealed(|world| {
        let printed = world.egressd(["ca"]).ok();
        assert!(printed.starts_with("-----BEGIN CERTIFICATE") && !printed.contains("PRIVATE"));
        assert_eq!(
            world
                .state
                .join("ca.key")
                .metadata()
                .unwrap()
                .permissions()
                .mode()
                & 0o777,
            0o600
        );
        inspecting(world, "").stop().ok();
        assert_eq!(world.egressd(["ca"]).ok(), printed);
    });
}

#[test]
fn a_supplied_ca_signs_and_can_be_rotated_with_overlap() {
    kit::sealed(|world| {
        world.https("example.com");
        for (name, kind) in [
            ("old", "rsa:2048"),
            ("new", "ec -pkeyopt ec_paramgen_curve:P-256"),
        ] {
            world.sh(&format!("openssl req -x509 -nodes -newkey {kind} -subj /O=Acme/CN={name} -keyout {name}.key -out {name}.pem")).ok();
        }
        world
            .sh("cat old.pem new.pem > both.pem; cp old.key signing.key")
            .ok();
        let policy = world.policy("network: {allow: example.com, inspect: all}");
        let supplied = ["--ca-cert", "both.pem", "--ca-key", "signing.key"];
        let gateway = world.serve(supplied.into_iter().chain(["--policy", &policy]));
        assert_eq!(
            world
                .egressd(["ca"])
                .args(supplied)
                .ok()
                .matches("BEGIN CERTIFICATE")
                .count(),
            2
        );
        let is_trusted_by = |file| {
            gateway
                .curl(["--cacert", file, "https://example.com/"])
                .run()
                .code
                == 0
        };
        assert_eq!(
            ["old.pem", "new.pem", "both.pem"].map(is_trusted_by),
            [true, false, true]
        );
        world.sh("cp new.key signing.key").ok();
        gateway.process.wait_for_stderr("reloaded");
        assert_eq!(
            ["old.pem", "new.pem", "both.pem"].map(is_trusted_by),
            [false, true, true]
        );
        world
            .egressd(["ca", "--ca-cert", "old.pem", "--ca-key", "new.key"])
            .run()
            .exits(2)
            .says("does not belong to new.key");
    });
}

#[test]
fn leaves_pass_strict_x509_checks() {
    kit::sealed(|world| {
        let long = format!("{}.{}.example.com", "a".repeat(60), "b".repeat(20));
        let hosts = ["example.com", &long, "11.22.33.200"];
        let _origins = hosts.map(|host| world.https(host));
        let fetch = "import ssl, sys, urllib.request as web
context = ssl.create_default_context()
context.verify_flags |= ssl.VERIFY_X509_STRICT
print(web.urlopen(f'https://{sys.argv[1]}/', context=context).read().decode())";
        for host in hosts {
            let run = world.egressd(["run", "--allow", host, "--", "python3", "-c", fetch, host]);
            assert_eq!(run.ok(), format!("hello from {host}"));
        }
        assert_eq!(
            world
                .audit_log()
                .iter()
                .filter(|event| event["target"] == "GET /")
                .count(),
            3
        );
    });
}

#[test]
fn an_origin_with_an_untrusted_certificate_gets_no_request() {
    kit::sealed(|world| {
        let private_ca = Ca::new("private");
        let origin = world
            .origin("example.com")
            .tls_signed_by(&private_ca)
            .start();
        world.host_at(
            "other.example.com",
            &world.https("named.example.com").address.ip().to_string(),
        );
        let gateway = inspecting(world, "");
        curl(&gateway, ["https://example.com/"])
            .run()
            .says("502")
            .says("tls_certificate_error")
            .says("extra_ca");
        curl(&gateway, ["https://other.example.com/"])
            .run()
            .says("502")
            .says("for another name");
        assert!(origin.requests().is_empty());

        let file = world.write("private.pem", private_ca.pem());
        let trusting = serve_policy(
            world,
            &format!(
                "network: {{allow: example.com, inspect: all, extra_ca: {}}}",
                file.display()
            ),
        );
        curl(&trusting, ["https://example.com/"])
            .run()
            .says("hello from example.com");
        world.write("private.pem", "no certificate");
        trusting
            .process
            .wait_for_stderr("private.pem: it holds none");
    });
}

#[test]
fn a_client_that_rejects_our_certificate_is_told_to_trust_the_ca_first() {
    kit::sealed(|world| {
        world.https("example.com");
        world.write("pinned.pem", world.ca.pem());
        let pinned = "curl -sS --cacert pinned.pem --capath /var/empty https://example.com/";
        world
            .sandboxed(["--allow", "example.com"], pinned)
            .run()
            .fails_with("make the client trust egressd's CA. If it pins a certificate, add example.com to network.passthrough");
        let policy = world.policy("network: {allow: example.com, passthrough: example.com}");
        assert_eq!(
            world.sandboxed(["--policy", &policy], pinned).ok(),
            "hello from example.com"
        );

        let gateway = inspecting(world, "");
        gateway
            .curl(["https://example.com/"])
            .run()
            .fails_with("certificate");
        gateway.process.wait_for_stderr("network.passthrough");
    });
}

#[test]
fn each_run_has_its_own_ca_and_no_key_is_in_the_sandbox() {
    kit::sealed(|world| {
        let [first, second] =
            [(); 2].map(|()| world.sandboxed([], "cat $NODE_EXTRA_CA_CERTS").ok());
        assert!(first.contains("BEGIN CERTIFICATE") && first != second);
        world
            .sandboxed(
                ["--output", "off"],
                "! grep -rl 'PRIVATE KEY' /run/egressd $SSL_CERT_FILE",
            )
            .ok();
        assert!(!world.state.join("ca.key").exists());
    });
}

#[test]
fn javas_store_keeps_its_roots_and_its_checksum() {
    kit::sealed(|world| {
        std::fs::create_dir("/etc/ssl/certs/java").unwrap();
        world.give_to_user("/etc/ssl/certs/java");
        let store = "-keystore /etc/ssl/certs/java/cacerts -storepass changeit";
        let bundle = kit::SYSTEM_BUNDLE;
        world
            .sh(&format!(
                "keytool -importcert -noprompt -storetype JKS -file {bundle} {store}"
            ))
            .ok();
        let count = format!("keytool -list {store} | grep -c trustedCertEntry");
        assert_eq!(
            (world.sh(&count).ok(), world.sandboxed([], &count).ok()),
            ("1".into(), "2".into())
        );
    });
}
