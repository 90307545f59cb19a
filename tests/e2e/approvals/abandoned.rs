//! An approval sends only what its client still waits for.

use super::{ASK_ABOUT_ALL, answer, question_where};
use crate::kit::{self, World};

fn abandoned_count(world: &World) -> usize {
    let events = world.audit_log();
    (events
        .iter()
        .filter(|event| event["rule"] == "proxy:abandoned"))
    .count()
}

#[test]
fn a_post_that_was_retried_and_given_up_is_not_sent_once_approved() {
    kit::sealed(|world| {
        let origin = world.http("pay.example");
        let gateway = world.serve(["--policy", &world.policy(ASK_ABOUT_ALL)]);
        let retrying = [
            "-m",
            "1",
            "--retry",
            "2",
            "-d",
            "amount=100",
            "http://pay.example/pay",
        ];
        gateway.curl(retrying).run().exits(28);
        let waiting = gateway
            .curl(["-d", "amount=7", "http://pay.example/pay"])
            .spawn();
        question_where(world, |question| question["count"] == 4);
        answer(world, "pay.example:80", "allow").ok();
        waiting.wait().says("hello from pay.example");
        gateway.stop();
        assert_eq!(origin.only_request().text(), "amount=7");
        assert_eq!(abandoned_count(world), 3);
    });
}

#[test]
fn no_kind_of_connection_delivers_what_was_given_up() {
    kit::sealed(|world| {
        let origins = [world.http("pay.example"), world.https("ruled.example")];
        world.write("large", vec![b'x'; 1 << 20]);
        let policy =
            world.policy("network: {default: ask, ask: {host: ruled.example, methods: POST}}");
        let script = "post() { curl -s -H Expect: \"$@\" & clients=\"$clients $!\"; }
            post --noproxy '*' -d a=1 http://pay.example/; post --data-binary @large http://pay.example/
            post --http1.1 --data-binary @large https://ruled.example/
            read -r line; kill $clients; wait; echo gave up; read -r line";
        let run = world.sandboxed(["--policy", &policy], script).spawn();
        question_where(world, |question| question["count"] == 2);
        question_where(world, |question| {
            question["target"] == "POST ruled.example:443/"
        });
        run.send("\n");
        run.wait_for_stdout("gave up");
        answer(world, "pay.example:80", "allow").ok();
        answer(world, "POST ruled.example:443/", "allow").ok();
        kit::wait_until("the plain ones have ended", || abandoned_count(world) >= 2);
        // Inside TLS, the client's close may end the request before anything else does.
        world.audit_event(|event| {
            let is_over = event["target"] == "POST /" && event["details"]["phase"] != "open";
            let has_ended = event["verdict"] == "deny" || is_over;
            event["host"] == "ruled.example" && has_ended
        });
        run.send("\n");
        run.wait();
        assert!(origins.iter().all(|origin| origin.requests().is_empty()));
    });
}

#[test]
fn no_part_of_a_large_upload_is_sent_once_its_client_has_left() {
    kit::sealed(|world| {
        let origin = world.http("pay.example");
        world.write("large", "a line\n".repeat(3 << 20));
        let gateway = world.serve(["--policy", &world.policy(ASK_ABOUT_ALL)]);
        let upload = || gateway.curl(["-H", "Expect:", "-T", "large", "http://pay.example/"]);
        upload().args(["-m", "1"]).run().exits(28);
        let waiting = upload().spawn();
        question_where(world, |question| question["count"] == 2);
        answer(world, "pay.example:80", "allow").ok();
        waiting.wait().says("hello from pay.example");
        gateway.stop();
        let request = origin.only_request();
        assert_eq!(
            request.header("content-length"),
            Some(&*(7 * (3 << 20)).to_string())
        );
        assert_eq!(
            (request.text(), abandoned_count(world)),
            (world.read("large"), 1)
        );
    });
}
