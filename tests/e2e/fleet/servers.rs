//! The stores, each with TLS and a password, on mock hosts of the sealed network.

use std::path::PathBuf;

use serde_json::Value;

use crate::kit::{self, Cmd, Process, Signal, World};

pub(super) const POSTGRES_HOST: &str = "db.example";

/// Writes `server.crt` and `server.key` for `host` in a new folder of that name.
fn certify(world: &World, host: &str) -> PathBuf {
    let folder = world.mkdir(format!("/srv/{host}"));
    let (certificate, key) = world.ca.issue_pem(host);
    world.write(folder.join("server.crt"), certificate);
    world.write_with_mode(folder.join("server.key"), key, 0o600);
    folder
}

pub(super) struct Postgres<'a> {
    world: &'a World,
    programs: String,
    process: Option<Process>,
    pub(super) password: String,
    pub(super) url: String,
}

impl<'a> Postgres<'a> {
    pub(super) fn new(world: &'a World) -> Self {
        let programs = world.sh("ls -dv /usr/lib/postgresql/*/bin | tail -1").ok();
        let password = kit::random_text(24);
        world.write("password", &password);
        let data = world.mkdir(format!("/srv/{POSTGRES_HOST}"));
        (world.cmd(format!("{programs}/initdb")))
            .args([
                "--no-sync",
                "--no-locale",
                "--auth=scram-sha-256",
                "--pwfile=password",
            ])
            .arg(&data)
            .ok();
        certify(world, POSTGRES_HOST);
        world.write(
            data.join("pg_hba.conf"),
            "hostssl all all all scram-sha-256\n",
        );
        let mut postgres = Self {
            url: format!("postgres://tester:{password}@{POSTGRES_HOST}/postgres"),
            world,
            programs,
            process: None,
            password,
        };
        postgres.start();
        postgres
    }

    pub(super) fn start(&mut self) {
        let address = self.world.host(POSTGRES_HOST).to_string();
        let server = (self.world.cmd(format!("{}/postgres", self.programs)))
            .args([
                "-l",
                "-k",
                "",
                "-h",
                &address,
                "-D",
                &format!("/srv/{POSTGRES_HOST}"),
            ])
            .spawn();
        server.wait_for_stderr("ready to accept connections");
        self.process = Some(server);
    }

    /// As a crash would: transactions under way get no answer.
    pub(super) fn stop(&mut self) {
        let server = self.process.take().unwrap();
        server.signal(Signal::QUIT);
        server.wait();
    }

    pub(super) fn sql(&self, statement: &str) -> String {
        let psql = self.world.cmd(format!("{}/psql", self.programs));
        psql.args(["-XAt", "-c", statement, &self.url]).ok()
    }

    /// Gives `command` the URL in its variable.
    pub(super) fn given_to(&self, command: Cmd) -> Cmd {
        command.env("EGRESSD_POSTGRES", &self.url)
    }

    /// `egressd audit ARGUMENTS`, on the archive.
    pub(super) fn audit<'b>(&self, arguments: impl IntoIterator<Item = &'b str>) -> Cmd {
        self.given_to(self.world.egressd(["audit"]).args(arguments))
    }

    pub(super) fn events(&self) -> Vec<Value> {
        self.audit(["log", "--json"]).run().json_lines()
    }
}

impl Drop for Postgres<'_> {
    /// Its children leave the process group, so they are asked to go.
    fn drop(&mut self) {
        if self.process.is_some() && !std::thread::panicking() {
            self.stop();
        }
    }
}
