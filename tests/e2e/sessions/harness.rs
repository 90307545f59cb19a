//! A harness in Python, on a client that is generated from the OpenAPI description.

use std::time::Duration;

use super::{Api, github_token};
use crate::kit;

/// Far less than the file that goes through.
const MAX_PEAK_KIB: u64 = 200 << 10;

#[test]
fn a_generated_client_does_a_days_work_across_a_restart() {
    kit::sealed(|world| {
        let mut api = Api::start(world, []);
        world.write("harness.py", include_str!("harness.py"));
        world.write("generator.yaml", "post_hooks: []");
        world.write("openapi.json", api.get("/openapi.json").to_string());
        let generate = "-m openapi_python_client generate --path openapi.json --meta none \
            --output-path client --config generator.yaml --fail-on-warning";
        world
            .cmd(world.python())
            .args(generate.split_whitespace())
            .ok();
        for phase in ["work", "resume"] {
            let harness = world.cmd(world.python()).args(["harness.py", phase]);
            let harness = harness.args([
                api.gateway.admin.to_string(),
                api.token.clone(),
                github_token(),
            ]);
            assert_eq!(harness.timeout(Duration::from_secs(300)).ok(), "done");
            let status =
                std::fs::read_to_string(format!("/proc/{}/status", api.gateway.process.pid()))
                    .unwrap();
            let mut peak = status
                .split_whitespace()
                .skip_while(|word| *word != "VmHWM:");
            assert!(
                peak.nth(1).unwrap().parse::<u64>().unwrap() < MAX_PEAK_KIB,
                "{status}"
            );
            api.gateway.stop().exits(0);
            api = Api::start(world, []);
        }
    });
}
