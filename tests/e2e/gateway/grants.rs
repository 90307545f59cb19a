//! What people approve ends with its client, with its line in the policy, or at `deny HOST`.

use std::fs;
use std::io::Read;
use std::os::unix::fs::{MetadataExt, symlink};

use super::{reloading, status, token};
use crate::approvals::{answer, question_where};
use crate::inspection::{curl, secret, serve_policy};
use crate::kit::{self, Reply};
use crate::proxy::{echoes, read_rest, tunnel};

const ASK: &str = "network: {default: ask}\n";

#[test]
fn a_grant_goes_with_its_client_but_outlasts_a_rotation() {
    kit::sealed(|world| {
        let _origin = world.http("example.com");
        let [first, second, third, fourth] = [token(), token(), token(), token()];
        let policy =
            |hashes: &str| world.policy(&format!("clients: {{c: {{token_sha256: [{hashes}]}}}}"));
        let gateway = world.serve(["--policy", &policy(&first.1)]);
        let allow = |client| {
            world
                .egressd(["approve", "allow", "example.com", "--client", client])
                .run()
        };
        allow("c").ok();
        reloading(&gateway, || policy(&format!("{}, {}", first.1, second.1)));
        reloading(&gateway, || policy(&second.1));
        assert_eq!(status(&gateway, Some(&second.0)), "200");

        reloading(&gateway, || {
            world.policy("clients: {other: {source: 10.0.0.1}}")
        });
        reloading(&gateway, || policy(&third.1));
        assert_eq!(status(&gateway, Some(&third.0)), "403");

        allow("c").ok();
        assert_eq!(status(&gateway, Some(&third.0)), "200");
        reloading(&gateway, || policy(&fourth.1));
        assert_eq!(status(&gateway, Some(&fourth.0)), "403");
    });
}

#[test]
fn a_host_cannot_be_opened_to_a_client_that_does_not_exist() {
    kit::sealed(|world| {
        let _gateway = world.serve([
            "--policy",
            &world.policy("clients: {c: {source: 10.0.0.1}}"),
        ]);
        let allow = |client| {
            world
                .egressd(["approve", "allow", "example.com", "--client", client])
                .run()
        };
        allow("c").ok();
        allow("nosuch").exits(2).says("no client or session");
    });
}

#[test]
fn answers_questions_and_placeholders_go_with_their_client() {
    kit::sealed(|world| {
        let _origins = [world.http("example.com"), world.http("other.example")];
        let said = std::sync::Mutex::new(None);
        // Repeats the first thing that it was told.
        let model = world
            .origin("api.anthropic.com")
            .tls()
            .answer(move |request| {
                let text = said.lock().unwrap().get_or_insert(request.text()).clone();
                Reply::ok(text).header("content-type", "application/json")
            });
        let [old, new] = [token(), token()];
        let policy = |hash: &str| {
            format!(
                "network: {{default: ask, inspect: all, allow: api.anthropic.com}}\nclients: {{c: {{token_sha256: {hash}}}}}"
            )
        };
        let gateway = serve_policy(world, &policy(&old.1));
        let fetch = |token: &str, url| gateway.curl(["-U", &format!("c:{token}"), url]).spawn();
        let key = secret("github-pat-classic");
        let tell = |token: &str, text: &str| {
            let (login, body) = (format!("c:{token}"), format!(r#"{{"text": "{text}"}}"#));
            curl(
                &gateway,
                [
                    "-U",
                    &login,
                    "--json",
                    &body,
                    "https://api.anthropic.com/v1/messages",
                ],
            )
            .run()
            .stdout
        };
        assert!(tell(&old.0, &key).contains(&key) && !model.only_request().contains(&key));
        let answered = fetch(&old.0, "http://example.com/");
        answer(world, "example.com:80", "allow --for run").ok();
        answered.wait().says("hello");
        let waiting = fetch(&old.0, "http://other.example/");
        question_where(world, |_| true);

        reloading(&gateway, || world.policy(&policy(&new.1)));
        assert!(!tell(&new.0, "nothing").contains(&key));
        assert_eq!(world.egressd(["approve", "list", "--json"]).ok(), "");
        waiting.wait().says("egressd denied");
        let _asks_again = fetch(&new.0, "http://example.com/");
        question_where(world, |question| question["target"] == "example.com:80");
    });
}

#[test]
fn an_answer_for_always_ends_when_its_line_is_deleted() {
    kit::sealed(|world| {
        let _origin = world.http("example.com");
        let gateway = world.serve(["--policy", &world.policy(ASK)]);
        for is_by_host in [false, true, false] {
            let mut fetch = gateway.curl(["http://example.com/"]).spawn();
            kit::wait_until("it is asked about", || {
                assert!(fetch.is_running(), "it passed unasked");
                !world.egressd(["approve", "list", "--json"]).ok().is_empty()
            });
            reloading(&gateway, || match is_by_host {
                true => world
                    .sh("egressd approve allow example.com --for always")
                    .ok(),
                false => answer(world, "example.com:80", "allow --for always").ok(),
            });
            fetch.wait().says("hello");
            assert_eq!(status(&gateway, None), "200");
            reloading(&gateway, || world.policy(ASK));
        }
    });
}

#[test]
fn always_is_written_under_the_client_whose_name_has_that_case() {
    kit::sealed(|world| {
        let clients =
            "clients:\n  Builder:\n    source: 10.0.0.1\n  builder:\n    source: 10.0.0.2\n";
        let policy = world.policy(clients);
        let _gateway = world.serve(["--policy", &policy]);
        world
            .sh("egressd approve allow example.com --client builder --for always")
            .ok();
        let explain = |client| {
            let explain = [
                "policy",
                "explain",
                "--policy",
                &policy,
                "--client",
                client,
                "example.com",
            ];
            world.egressd(explain).run().code
        };
        assert_eq!(["Builder", "builder"].map(explain), [1, 0]);
    });
}

#[test]
fn always_replaces_the_file_at_once_and_keeps_its_mode_owner_and_links() {
    kit::sealed_as_both(|world| {
        let before = "network:\n  allow:\n    - old.example\n";
        let real = world.write_with_mode("~/kept/always-target.yaml", before, 0o640);
        if world.has_real_root() && world.user == kit::User::Root {
            std::os::unix::fs::chown(&real, Some(1234), Some(4321)).unwrap();
        }
        symlink(&real, world.path("link.yaml")).unwrap();
        let _gateway = world.serve(["--policy", "link.yaml"]);
        let attributes = || {
            fs::metadata(&real)
                .map(|file| (file.mode(), file.uid(), file.gid()))
                .unwrap()
        };
        let (original, mut reader) = (attributes(), fs::File::open(&real).unwrap());
        let mut text = vec![0; before.len() - 5];
        reader.read_exact(&mut text).unwrap();

        world
            .sh("egressd approve allow new.example --for always")
            .ok();
        reader.read_to_end(&mut text).unwrap();
        assert_eq!(
            String::from_utf8_lossy(&text),
            before,
            "a reader saw parts of both"
        );
        assert!(world.read(&real).contains("new.example") && world.path("link.yaml").is_symlink());
        assert_eq!(attributes(), original);

        fs::hard_link(&real, world.path("second.yaml")).unwrap();
        world
            .sh("egressd approve allow newer.example --for always")
            .ok();
        assert!(world.read("second.yaml").contains("newer.example"));
        assert_eq!(world.read("second.yaml"), world.read(&real));
        assert_eq!(fs::read_dir(world.path("~/kept")).unwrap().count(), 1);
    });
}

#[test]
fn denying_a_host_cuts_its_connections_and_outweighs_an_answer_for_always() {
    kit::sealed(|world| {
        let _origin = world.http("example.com");
        world.tcp_echo("example.com", 7);
        world.tcp_echo("other.example", 7);
        let gateway = world.serve([
            "--policy",
            &world.policy("network: {allow: 'other.example:7'}"),
        ]);
        let approve = |words: &str| world.egressd(["approve"]).args(words.split(' ')).ok();
        approve("allow example.com:7");
        reloading(&gateway, || approve("allow example.com --for always"));
        let [mut cut, mut kept] =
            ["example.com:7", "other.example:7"].map(|host| tunnel(&gateway, host));
        assert!(echoes(&mut cut));
        assert_eq!(status(&gateway, None), "200");

        approve("deny example.com");
        assert_eq!(status(&gateway, None), "403");
        assert_eq!(read_rest(&mut cut), "");
        assert!(echoes(&mut kept));
        approve("allow example.com");
        assert_eq!(status(&gateway, None), "200");
    });
}

#[test]
fn a_run_loses_a_host_that_its_policy_allows_at_deny() {
    kit::sealed(|world| {
        let _origin = world.origin("example.com").tls().answer(|_| {
            Reply::stream(|sink| {
                while sink.send("more\n") {
                    std::thread::sleep(std::time::Duration::from_millis(50));
                }
            })
        });
        let script = "curl -sN https://example.com/; echo cut; curl -sS http://example.com/";
        let run = world.sandboxed(["--allow", "example.com"], script).spawn();
        run.wait_for_stdout("more");
        world.egressd(["approve", "deny", "example.com"]).ok();
        run.wait().says("cut").says("a person closed this host");
    });
}
