//! The admin side: who gets in, its API, and the live page in a real browser.

mod access;
mod api;
pub(crate) mod browser;
mod history;
mod page;
mod story;

use serde_json::Value;

use crate::kit::{Cmd, Gateway, Process, World};

fn github_token() -> String {
    format!("ghp_{}", crate::kit::random_text(36))
}

/// Starts an `egressd ui` command, and gives the link that it prints.
pub(crate) fn start_ui(command: Cmd) -> (Process, String) {
    let ui = command.spawn();
    ui.wait_for_stdout("\n");
    let link = ui.stdout().trim().to_owned();
    (ui, link)
}

/// A way to call one admin side with curl.
struct Admin<'w> {
    world: &'w World,
    origin: String,
    token: String,
}

impl<'w> Admin<'w> {
    fn of_gateway(world: &'w World, gateway: &Gateway) -> Self {
        Self {
            world,
            origin: format!("http://{}", gateway.admin),
            token: world.egressd(["admin", "token"]).ok(),
        }
    }

    /// From the link that `run --ui` prints.
    fn of_run(world: &'w World, run: &Process) -> Self {
        run.wait_for_stderr("/#");
        let told = run.stderr();
        let link = told.split_whitespace().find(|word| word.contains("/#"));
        let (origin, token) = link.unwrap().split_once("/#").unwrap();
        Self {
            world,
            origin: origin.to_owned(),
            token: token.to_owned(),
        }
    }

    fn link(&self) -> String {
        format!("{}/#{}", self.origin, self.token)
    }

    /// The status and the body. No token is sent.
    #[track_caller]
    fn ask(&self, path: &str, flags: &[&str]) -> (u16, String) {
        let curl = self.world.cmd("curl").args(["-sS", "-w", "\n%{http_code}"]);
        let answer = curl.args(flags).arg(format!("{}{path}", self.origin)).ok();
        let (body, status) = answer.rsplit_once('\n').unwrap();
        (status.parse().unwrap(), body.to_owned())
    }

    /// The same with the token, for a route that answers in JSON.
    #[track_caller]
    fn call(&self, path: &str, flags: &[&str]) -> (u16, Value) {
        let key = format!("X-API-Key: {}", self.token);
        let (status, body) = self.ask(path, &[flags, &["-H", &key]].concat());
        let json = serde_json::from_str(&body);
        (status, json.unwrap_or_else(|_| panic!("not JSON: {body}")))
    }

    /// Waits until `path` gives what is `wanted`.
    #[track_caller]
    fn when(&self, path: &str, wanted: impl Fn(&Value) -> bool) -> Value {
        let mut found = Value::Null;
        crate::kit::wait_until(&format!("{path} changes"), || {
            found = self.call(path, &[]).1;
            wanted(&found)
        });
        found
    }
}
