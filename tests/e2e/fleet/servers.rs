//! The stores, each with TLS and a password, on mock hosts of the sealed network.

use std::path::PathBuf;

use serde_json::Value;

use crate::kit::{self, Cmd, Process, Signal, User, World};

pub(super) const POSTGRES_HOST: &str = "db.example";

/// Writes `server.crt` and `server.key` for `host` in a new folder of that name.
pub(super) fn certify(world: &World, host: &str) -> PathBuf {
    let folder = world.mkdir(format!("/srv/{host}"));
    let (certificate, key) = world.ca.issue_pem(host);
    world.write(folder.join("server.crt"), certificate);
    world.write_with_mode(folder.join("server.key"), key, 0o600);
    folder
}

/// PostgreSQL does not run as root, so in root's tests the ordinary user gets its folder.
fn hand_over(world: &World) {
    if world.user == User::Root && world.has_real_root() {
        let owner = User::Ordinary.id();
        world
            .sh(&format!("chown -R {owner} /srv/{POSTGRES_HOST}"))
            .ok();
    }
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
        hand_over(world);
        (world.cmd_as(User::Ordinary, format!("{programs}/initdb")))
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
        hand_over(self.world);
        let server = (self
            .world
            .cmd_as(User::Ordinary, format!("{}/postgres", self.programs)))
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

pub(super) const REDIS_HOST: &str = "redis.example";

/// It keeps nothing across a restart.
pub(super) struct Redis<'a> {
    world: &'a World,
    pub(super) process: Option<Process>,
    pub(super) password: String,
    pub(super) url: String,
}

impl<'a> Redis<'a> {
    pub(super) fn new(world: &'a World) -> Self {
        let (folder, password) = (certify(world, REDIS_HOST), kit::random_text(24));
        let address = world.host(REDIS_HOST);
        // The rights that docs/fleet.md asks for, and no more.
        let settings = format!(
            "bind {address}\nport 0\ntls-port 6379\ntls-cert-file server.crt\n\
             tls-key-file server.key\ntls-auth-clients no\nsave \"\"\nuser default off\n\
             user egressd on >{password} ~egressd:* +@hash +@sortedset +expire +time +select \
             +evalsha +script|load\n"
        );
        world.write(folder.join("redis.conf"), settings);
        let mut redis = Self {
            url: format!("rediss://egressd:{password}@{REDIS_HOST}/2"),
            world,
            process: None,
            password,
        };
        redis.start();
        redis
    }

    pub(super) fn start(&mut self) {
        let server = self.world.cmd("redis-server").arg("redis.conf");
        let server = server.cwd(format!("/srv/{REDIS_HOST}")).spawn();
        server.wait_for_stdout("Ready to accept connections");
        self.process = Some(server);
    }

    pub(super) fn stop(&mut self) {
        self.process = None;
    }

    pub(super) fn given_to(&self, command: Cmd) -> Cmd {
        command.env("EGRESSD_REDIS", &self.url)
    }
}
