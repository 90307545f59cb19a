//! Drives the product: any verb, a sandboxed script, a running `serve`, and the audit log.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::sync::atomic::{AtomicU16, Ordering};

use serde_json::Value;

use super::{Cmd, Output, PATIENCE, Process, Signal, World, holds_within};

/// The first gateway of a test gets the default ports, and each later one the next pair.
static GATEWAYS_STARTED: AtomicU16 = AtomicU16::new(0);

impl World {
    pub(crate) fn egressd<'a>(&self, arguments: impl IntoIterator<Item = &'a str>) -> Cmd {
        self.cmd("egressd").args(arguments)
    }

    /// `egressd run FLAGS -- sh -c SCRIPT`.
    pub(crate) fn sandboxed<'a>(
        &self,
        flags: impl IntoIterator<Item = &'a str>,
        script: &str,
    ) -> Cmd {
        self.egressd(["run"])
            .args(flags)
            .args(["--", "sh", "-c", script])
    }

    /// Writes a policy outside the workspace, and gives its path for `--policy`.
    /// Each call replaces the same file.
    pub(crate) fn policy(&self, yaml: &str) -> String {
        self.write("~/policy.yaml", yaml).display().to_string()
    }

    /// Starts `egressd serve FLAGS`, and waits until it is ready.
    #[track_caller]
    pub(crate) fn serve<'a>(&self, flags: impl IntoIterator<Item = &'a str>) -> Gateway<'_> {
        self.serve_with(self.egressd(["serve"]).args(flags))
    }

    /// A gateway that allows `hosts`, a list with commas, and relays tunnels to them unread.
    #[track_caller]
    pub(crate) fn serve_unread(&self, hosts: &str) -> Gateway<'_> {
        let policy = self.policy(&format!("network: {{allow: [{hosts}], inspect: none}}"));
        self.serve(["--policy", &policy])
    }

    /// Adds the CA of the default state folder to the system's roots, as a gateway's clients do.
    pub(crate) fn trust_gateway(&self) {
        let roots = self.ca.pem() + &self.egressd(["ca"]).run().stdout;
        std::fs::write(super::SYSTEM_BUNDLE, roots).unwrap();
    }

    /// As [`Self::serve`], for a `serve` command with its own environment or wrapper.
    /// It adds `--listen` and `--admin`.
    #[track_caller]
    pub(crate) fn serve_with(&self, command: Cmd) -> Gateway<'_> {
        let offset = GATEWAYS_STARTED.fetch_add(1, Ordering::Relaxed);
        let [address, admin] =
            [3128, 9128].map(|port| SocketAddr::from((Ipv4Addr::LOCALHOST, port + offset)));
        let process = command
            .args(["--listen", &address.to_string()])
            .args(["--admin", &admin.to_string()])
            .spawn();
        let mut gateway = Gateway {
            world: self,
            url: format!("http://{address}"),
            address,
            admin,
            process,
        };
        let mut ready = false;
        holds_within(PATIENCE, || {
            ready = matches!(gateway.try_admin_get("/readyz"), Ok((200, _)));
            ready || !gateway.process.is_running()
        });
        assert!(ready, "never became ready: {:?}", gateway.process);
        gateway
    }

    /// Every event in the default state folder's audit log.
    #[track_caller]
    pub(crate) fn audit_log(&self) -> Vec<Value> {
        self.egressd(["audit", "log", "--json"]).run().json_lines()
    }

    /// Waits for an event that `wanted` accepts, since a running gateway writes in batches.
    #[track_caller]
    pub(crate) fn audit_event(&self, wanted: impl Fn(&Value) -> bool) -> Value {
        let mut events = Vec::new();
        holds_within(PATIENCE, || {
            events = self.audit_log();
            events.iter().any(&wanted)
        });
        let found = events.iter().find(|event| wanted(event)).cloned();
        found.unwrap_or_else(|| panic!("no such event among {events:#?}"))
    }
}

/// A running `egressd serve`. Dropping it kills the process.
pub(crate) struct Gateway<'a> {
    world: &'a World,
    /// The proxy's address as a URL, for `HTTP_PROXY`.
    pub(crate) url: String,
    pub(crate) address: SocketAddr,
    pub(crate) admin: SocketAddr,
    pub(crate) process: Process,
}

impl Gateway<'_> {
    /// `curl -sS --proxy THIS ARGUMENTS`.
    pub(crate) fn curl<'a>(&self, arguments: impl IntoIterator<Item = &'a str>) -> Cmd {
        let curl = self.world.cmd("curl");
        curl.args(["-sS", "--proxy", &self.url]).args(arguments)
    }

    /// A raw connection to the proxy port.
    pub(crate) fn connect(&self) -> TcpStream {
        self.world.connect(self.address).unwrap()
    }

    /// The status and body of a GET on the admin port.
    pub(crate) fn admin_get(&self, path: &str) -> (u16, String) {
        self.try_admin_get(path).unwrap()
    }

    fn try_admin_get(&self, path: &str) -> io::Result<(u16, String)> {
        let mut stream = self.world.connect(self.admin)?;
        // HTTP/1.0 keeps the body unchunked, and closes after it.
        let request = format!("GET {path} HTTP/1.0\r\nHost: {}\r\n\r\n", self.admin);
        stream.write_all(request.as_bytes())?;
        let mut response = String::new();
        stream.read_to_string(&mut response)?;
        let parsed = response.split_once("\r\n\r\n").and_then(|(head, body)| {
            Some((head.split(' ').nth(1)?.parse().ok()?, body.to_owned()))
        });
        parsed.ok_or_else(|| io::Error::other(format!("not HTTP: {response:?}")))
    }

    pub(crate) fn metrics(&self) -> String {
        let (status, text) = self.admin_get("/metrics");
        assert_eq!(status, 200, "{text}");
        text
    }

    /// One series as /metrics spells it, such as `egressd_decisions_total{verdict="deny"}`.
    pub(crate) fn metric(&self, series: &str) -> Option<f64> {
        (self.metrics().lines())
            .find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
    }

    /// Sends SIGTERM and waits for the end.
    #[track_caller]
    pub(crate) fn stop(self) -> Output {
        self.process.signal(Signal::TERM);
        self.process.wait()
    }
}
