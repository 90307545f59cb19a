//! Seeing inside HTTPS: certificates, request rules, DLP and credentials. Each test checks what
//! the origin received.

mod credentials;
mod defaults;
mod exempting;
mod honest;
mod protocols;
mod ranges;
mod refusals;
mod secrets;
mod streams;
mod trust;

use egressd_dlp::samples::Generator;

use crate::kit::{Cmd, Gateway, World};

pub(crate) fn secret(rule: &str) -> String {
    Generator::new(fastrand::u64(..))
        .sample(rule)
        .unwrap()
        .secret
}

/// A gateway that inspects everything under example.com, and a few real names served by mocks.
/// `more` adds top-level sections. Its CA is saved as `ca.pem` in the workspace.
pub(crate) fn inspecting<'w>(world: &'w World, more: &str) -> Gateway<'w> {
    let allow = "['*.example.com:*', example.com, api.github.com, api.anthropic.com]";
    serve_policy(
        world,
        &format!("network: {{inspect: all, allow: {allow}}}\n{more}"),
    )
}

pub(crate) fn serve_policy<'w>(world: &'w World, yaml: &str) -> Gateway<'w> {
    let gateway = world.serve(["--policy", &world.policy(yaml)]);
    world.write("ca.pem", world.egressd(["ca"]).run().stdout);
    gateway
}

/// curl, trusting only the gateway's CA, and showing the head of the answer.
pub(crate) fn curl<'a>(gateway: &Gateway, arguments: impl IntoIterator<Item = &'a str>) -> Cmd {
    gateway
        .curl([
            "-i",
            "--suppress-connect-headers",
            "--cacert",
            "ca.pem",
            "--capath",
            "/var/empty",
        ])
        .args(arguments)
}
