//! `sandbox-launch` by itself.

use super::python;
use crate::kit::{self, Cmd, World};

fn launch<'a>(world: &World, flags: impl IntoIterator<Item = &'a str>, script: &str) -> Cmd {
    world
        .cmd("sandbox-launch")
        .args(flags)
        .args(["--", "sh", "-c", script])
}

#[test]
fn alone_it_confines_files_and_gives_no_network() {
    kit::sealed_as_both(|world| {
        let origin = world.http("example.com");
        let fetch = format!("curl -sS http://{}/", world.host("example.com"));
        launch(world, [], &fetch).run().exits(7);
        assert_eq!(origin.connections(), 0);
        world.sh(&fetch).ok();

        world.write("~/.ssh/id", "planted");
        world.write("notes", "planted");
        let script =
            "cat ~/.ssh/id notes; echo \"$A_TOKEN$B_TOKEN\"; touch ~/out/f && ! touch ~/f; exit 9";
        let flags = ["--hide", "notes", "--write", "~/out/", "--env", "B_TOKEN"];
        let run = launch(world, flags, script)
            .env("A_TOKEN", "a")
            .env("B_TOKEN", "b")
            .run();
        assert_eq!(run.exits(9).stdout, "b\n");
        assert!(world.path("~/out/f").exists() && !world.path("~/f").exists());
    });
}

#[test]
fn all_traffic_goes_to_the_gateway_which_decides_by_name() {
    kit::sealed_as_both(|world| {
        let (_web, _echo) = (
            world.https("example.com"),
            world.tcp_echo("db.example", 5432),
        );
        let other = world.https("other.example");
        let gateway = world.serve(["--allow", "example.com", "--allow", "db.example:5432"]);
        let through = |script: &str| launch(world, ["--gateway", &gateway.url], script).run();

        for curl in ["curl -sS", "curl -sS --noproxy '*'"] {
            assert_eq!(
                through(&format!("{curl} https://example.com/")).ok(),
                "hello from example.com"
            );
            through(&format!("{curl} --fail https://other.example/")).fails_with("403");
        }
        let raw = "import socket; s = socket.create_connection((\"db.example\", 5432)); s.sendall(b\"hi\"); \
            s.shutdown(socket.SHUT_WR); print(s.makefile().read())";
        assert_eq!(through(&python(raw)).ok(), "hi");
        assert_eq!(
            (other.connections(), world.dns.queries_for("other.example")),
            (0, 0)
        );

        let absent = launch(
            world,
            ["--gateway", "127.0.0.1:9"],
            "curl -sS https://example.com/",
        );
        absent.run().fails_with("cannot reach the gateway");
    });
}
