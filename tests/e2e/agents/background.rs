//! `network.quiet`: background traffic is refused and recorded, with no question and no line.

use crate::approvals::answer;
use crate::inspection::secret;
use crate::kit;

const QUIET: &str = "quiet: [telemetry.test, {host: forge.test, paths: ['/vendor/**']}]";
const BACKGROUND: &str =
    "curl -s https://telemetry.test/; curl -so /dev/null https://forge.test/vendor/news";

#[test]
fn it_is_refused_in_silence_and_other_requests_to_the_host_are_not() {
    kit::sealed(|world| {
        let origins = [world.https("telemetry.test"), world.https("forge.test")];
        for more in ["", ", default: ask", ", mode: report"] {
            let policy = world.policy(&format!("network: {{{QUIET}{more}}}"));
            let run = world
                .sandboxed(["--policy", &policy, "--fail-on", "denied"], BACKGROUND)
                .run();
            assert_eq!((run.code, &*run.stderr), (0, ""), "{more}");
        }
        let log = world.audit_log();
        let quiet = log.iter().filter(|it| {
            it["rule"]
                .as_str()
                .is_some_and(|it| it.starts_with("quiet:"))
        });
        assert_eq!(quiet.filter(|it| it["verdict"] == "deny").count(), 6);

        let policy = world.policy(&format!("network: {{{QUIET}}}"));
        for curl in [
            "curl -s",
            "curl -s --noproxy '*'",
            "curl -s --cacert /dev/null",
        ] {
            let script = format!("{curl} https://forge.test/mine");
            let run = world.sandboxed(["--policy", &policy], &script).run();
            run.says("refused forge.test:443; to allow it: --allow forge.test");
        }
        assert_eq!(origins.each_ref().map(kit::Origin::connections), [0, 0]);
        assert_eq!(world.dns.queries(), [""; 0]);

        let flags = ["--policy", &policy, "--allow", "telemetry.test,forge.test"];
        world.sandboxed(flags, BACKGROUND).ok();
        assert_eq!(origins.map(|it| it.requests().len()), [1, 1]);
    });
}

#[test]
fn another_request_to_such_a_host_can_be_approved_and_learned() {
    kit::sealed(|world| {
        let _origin = world.https("forge.test");
        let script = format!("{BACKGROUND}; curl -sS https://forge.test/mine");
        let policy = world.policy(&format!("network: {{{QUIET}, default: ask}}"));
        let run = world.sandboxed(["--policy", &policy], &script).spawn();
        answer(world, "forge.test:443", "allow").ok();
        assert_eq!(run.wait().ok(), "hello from forge.test");

        let policy = world.policy(&format!("network: {{{QUIET}}}"));
        world
            .sandboxed(["--policy", &policy, "--learn", "learned.yaml"], &script)
            .ok();
        let learned = world.read("learned.yaml");
        assert!(
            learned.contains("forge.test") && !learned.contains("telemetry"),
            "{learned}"
        );
    });
}

#[test]
fn an_agents_update_check_is_quiet_at_the_users_registry_and_an_install_is_not() {
    kit::sealed(|world| {
        world.write("~/.npmrc", "registry=https://mirror.test/api/npm/");
        let fetch = |package| {
            let script = format!("curl -so /dev/null https://mirror.test/api/npm/{package}");
            world
                .sandboxed(["--use", "gemini-cli"], &script)
                .run()
                .stderr
        };
        assert_eq!(fetch("@google%2Fgemini-cli"), "");
        assert!(fetch("left-pad").contains("--allow mirror.test"));
    });
}

#[test]
fn a_spare_connection_is_neither_a_refusal_nor_distrust() {
    kit::sealed(|world| {
        let _origin = world.https("api.github.com");
        let tunnel = "import http.client, os, ssl\n\
            def tunnel():\n \
                proxy = http.client.HTTPConnection('127.0.0.1', 61080)\n \
                proxy.set_tunnel('api.github.com', 443)\n \
                proxy.connect()\n \
                return proxy.sock\n\
            tunnel().close()\n\
            os.system('curl -sS https://api.github.com/')\n\
            ssl.create_default_context().wrap_socket(tunnel(), server_hostname='api.github.com').close()";
        let run = world.egressd(["run", "--use", "github", "--", "python3", "-c", tunnel]);
        let run = run.env("GH_TOKEN", secret("github-oauth")).run();
        assert_eq!(
            (&*run.ok(), &*run.stderr),
            ("hello from api.github.com", "")
        );
    });
}
