//! `serve --sessions`, and egressd as a shell.

mod commands;
mod confinement;
mod credentials;
mod description;
mod events;
mod files;
mod harness;
mod lasting;
mod lifetime;
mod limits;
mod output;
mod placeholders;
mod shell;
mod terms;

use std::io::{Read, Write};

use serde_json::{Value, json};

use crate::kit::{self, Cmd, Gateway, Process, World};

/// A gateway whose one root is `~/work`, which has the folders `a` and `b`.
struct Api<'w> {
    world: &'w World,
    gateway: Gateway<'w>,
    token: String,
}

impl<'w> Api<'w> {
    fn start<'a>(world: &'w World, flags: impl IntoIterator<Item = &'a str>) -> Self {
        Self::start_with(world, world.egressd(["serve"]).args(flags))
    }

    fn start_with(world: &'w World, serve: Cmd) -> Self {
        world.mkdir("~/work/a");
        world.mkdir("~/work/b");
        let token = kit::random_text(32);
        let serve = serve.arg("--sessions").arg(world.path("~/work"));
        let gateway = world.serve_with(serve.env("EGRESSD_ADMIN_TOKEN", &token));
        Self {
            world,
            gateway,
            token,
        }
    }

    /// `request` is a method and a path under /api/v1. An empty answer is null.
    #[track_caller]
    fn call(&self, request: &str, body: Value) -> (u16, Value) {
        let (method, path) = request.split_once(' ').unwrap();
        let body = if body.is_null() {
            String::new()
        } else {
            body.to_string()
        };
        let mut stream = self.world.connect(self.gateway.admin).unwrap();
        let (token, length) = (&self.token, body.len());
        let request = format!(
            "{method} /api/v1{path} HTTP/1.0\r\nX-API-Key: {token}\r\nContent-Length: {length}\r\n\r\n{body}"
        );
        stream.write_all(request.as_bytes()).unwrap();
        let mut response = String::new();
        stream.read_to_string(&mut response).unwrap();
        let (head, body) = response.split_once("\r\n\r\n").expect(&response);
        let body = if body.is_empty() {
            Value::Null
        } else {
            serde_json::from_str(body).expect(body)
        };
        (head[9..12].parse().unwrap(), body)
    }

    #[track_caller]
    fn expect(&self, status: u16, request: &str, body: Value) -> Value {
        let answer = self.call(request, body);
        assert_eq!(answer.0, status, "{request}: {:#}", answer.1);
        answer.1
    }

    #[track_caller]
    fn get(&self, path: &str) -> Value {
        self.expect(200, &format!("GET {path}"), Value::Null)
    }

    /// Opens a session that is named after its workspace.
    #[track_caller]
    fn open(&self, name: &str) {
        self.expect(
            201,
            "POST /sessions",
            json!({"id": name, "workspace": name}),
        );
    }

    #[track_caller]
    fn exec(&self, session: &str, request: Value) -> Value {
        self.expect(200, &format!("POST /sessions/{session}/exec"), request)
    }

    /// Requires status 0, and gives standard output without its final newlines.
    #[track_caller]
    fn ok(&self, session: &str, request: Value) -> String {
        let result = &self.exec(session, request)["result"];
        assert_eq!(result["exit_code"], 0, "{result:#}");
        text(&result["stdout"]).trim_end().into()
    }

    /// curl, in the background: a GET, or with a body a POST.
    fn curl(&self, path: &str, body: Value) -> Process {
        let curl = self
            .world
            .cmd("curl")
            .args(["-sSN", "--oauth2-bearer", &self.token]);
        let data = (!body.is_null()).then(|| ["--data-binary".into(), body.to_string()]);
        let url = format!("http://{}/api/v1{path}", self.gateway.admin);
        curl.args(data.into_iter().flatten()).arg(url).spawn()
    }

    /// Starts a script that makes the file `started`, waits for that, and gives the command's id.
    fn begin(&self, session: &str, route: &str, script: &str) -> (Process, String) {
        let started = self.world.path(format!("~/work/{session}/started"));
        let _ = std::fs::remove_file(&started);
        let client = self.curl(&format!("/sessions/{session}/{route}"), sh(script));
        kit::wait_until("the command runs", || started.exists());
        let id = text(&self.get(&format!("/sessions/{session}"))["command_id"]).to_owned();
        (client, id)
    }
}

fn sh(script: &str) -> Value {
    json!({"command": "sh", "args": ["-c", script]})
}

#[track_caller]
fn text(value: &Value) -> &str {
    value
        .as_str()
        .unwrap_or_else(|| panic!("no text: {value:#}"))
}

#[track_caller]
fn has(value: &Value, part: &str) {
    assert!(text(value).contains(part), "no {part:?} in {value}");
}

/// The answer that a curl in the background got.
#[track_caller]
fn answer(client: Process) -> Value {
    client.wait().json_lines().remove(0)
}

/// The name and data of each server-sent event.
fn server_events(stream: &str) -> Vec<(String, Value)> {
    let parse = |block: &str| {
        let field = |name| block.lines().find_map(|line| line.strip_prefix(name));
        let data = serde_json::from_str(field("data: ")?).unwrap();
        Some((field("event: ").unwrap_or_default().to_owned(), data))
    };
    stream.split("\n\n").filter_map(parse).collect()
}

/// How many processes, anywhere in this test's namespaces, have exactly this command line.
fn processes(world: &World, line: &str) -> usize {
    let listed = world
        .cmd_as(kit::User::Root, "ps")
        .args(["-eo", "args="])
        .ok();
    listed
        .lines()
        .filter(|listed| listed.trim() == line)
        .count()
}

fn github_token() -> String {
    format!("ghp_{}", kit::random_text(36))
}
