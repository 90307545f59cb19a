//! The whole admin API against its own OpenAPI description.

use std::time::Duration;

use super::{Api, sh, text};
use crate::kit;

#[test]
fn schemathesis_finds_no_fault() {
    kit::sealed(|world| {
        // Whatever program it makes up, only `true` can run.
        let policy = world.policy("version: 1\ncommands: {allow: ['true', sh]}");
        let api = Api::start(world, ["--policy", &policy, "--max-sessions", "10000"]);
        api.open("a");
        let done = api.exec("a", sh("echo output"));
        world.write(
            "schemathesis.toml",
            include_str!("schemathesis.toml").replace("COMMAND", text(&done["command_id"])),
        );
        let url = format!("http://{}/api/v1/openapi.json", api.gateway.admin);
        let run = world
            .cmd(world.python())
            .args(["-m", "schemathesis.cli", "run", &url]);
        let run = run.args(["--header", &format!("X-API-Key: {}", api.token)]);
        let report = run.timeout(Duration::from_secs(400)).ok();
        eprintln!("{report}");
        let ran = |result: &str| {
            api.gateway.metric(&format!(
                "egressd_session_commands_total{{result=\"{result}\"}}"
            ))
        };
        assert!(
            ran("ok") > Some(1.0) && ran("not_run") > Some(1.0),
            "{report}"
        );
        api.gateway.stop().exits(0);
    });
}
