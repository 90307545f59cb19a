//! egressd as a library, in a program with a tokio runtime of its own.

mod sandboxes;

use std::net::TcpListener;
use std::path::{Path, PathBuf};

use egressd_runtime::{Error, Gateway};

use crate::kit::{self, Signal, World};

fn example(world: &World, name: &str) -> PathBuf {
    let built = Path::new(env!("CARGO_BIN_EXE_egressd")).with_file_name("examples");
    assert!(
        built.join(name).exists(),
        "run `cargo build --workspace --examples` first"
    );
    world.share(built.join(name), name)
}

#[test]
fn the_gateway_example_enforces_a_changing_policy_and_signs_its_log() {
    kit::sealed(|world| {
        let example = example(world, "gateway");
        world.http("example.com");
        let policy = world.policy("network: {allow: example.com}");
        let gateway = world.cmd(example).arg(&world.state).arg(&policy).spawn();
        gateway.wait_for_stdout("\n");
        let fetch = || {
            world
                .cmd("curl")
                .args(["-sS", "-x", gateway.stdout().trim(), "http://example.com/"])
                .ok()
        };
        assert_eq!(fetch(), "hello from example.com");
        world.policy("network: {allow: other.example}");
        kit::wait_until("the new policy holds", || fetch().contains("Rule: default"));

        gateway.signal(Signal::INT);
        gateway.wait().exits(0);
        world.egressd(["audit", "verify"]).ok();
        world.audit_event(|event| event["host"] == "example.com" && event["verdict"] == "deny");
    });
}

#[test]
fn a_gateway_that_cannot_start_says_whether_its_policy_is_at_fault() {
    kit::sealed(|world| {
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let start = |yaml| {
            let builder = Gateway::builder(&world.state, world.policy(yaml));
            // As a task, since that needs the future to be Send.
            let task = runtime.spawn(builder.start(TcpListener::bind("127.0.0.1:0").unwrap()));
            runtime.block_on(task).unwrap().err()
        };
        let misspelt = start("network: {alow: example.com}");
        assert!(
            matches!(&misspelt, Some(Error::Policy(errors)) if errors.to_string().contains("alow"))
        );
        let no_value = start("credentials: [{env: KEY, file: /missing, hosts: example.com}]");
        assert!(matches!(no_value, Some(Error::Setup(_))), "{no_value:?}");
    });
}

#[test]
fn a_gateway_takes_credentials_from_the_environment_that_it_is_given() {
    kit::sealed(|world| {
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let policy = world.policy("credentials: [{env: GIVEN_KEY, hosts: example.com}]");
        let builder = || Gateway::builder(&world.state, &policy);
        let port = || TcpListener::bind("127.0.0.1:0").unwrap();
        let unset = runtime.block_on(builder().start(port())).err().unwrap();
        assert!(
            unset.to_string().contains("GIVEN_KEY has no value"),
            "{unset}"
        );

        let value: String = (0..32).map(|_| fastrand::alphanumeric()).collect();
        let given = builder().environment([("GIVEN_KEY", value)]);
        let gateway = runtime.block_on(given.start(port())).unwrap();
        runtime.block_on(gateway.close()).unwrap();
    });
}
