//! psql against a real PostgreSQL: not HTTP, and TLS that starts in mid-stream.

use crate::kit::{self, Process, SYSTEM_BUNDLE, World};

const HOST: &str = "db.example.com";

#[test]
fn psql_queries_an_allowed_port_and_no_other() {
    kit::sealed(|world| {
        let _server = start_postgres(world);
        let query = |mode: &str| {
            let target =
                format!("host={HOST} dbname=postgres sslmode={mode} sslrootcert={SYSTEM_BUNDLE}");
            format!(
                "psql -At '{target}' -c 'select ssl from pg_stat_ssl where pid = pg_backend_pid()'"
            )
        };
        let allow = format!("{HOST}:5432");
        assert_eq!(
            world.sandboxed(["--allow", &allow], &query("disable")).ok(),
            "f"
        );
        assert_eq!(
            world
                .sandboxed(["--allow", &allow], &query("verify-full"))
                .ok(),
            "t"
        );

        // A bare name opens ports 80 and 443 only. The summary gives the flag that is wanted.
        let refused = world.sandboxed(["--allow", HOST], &query("disable")).run();
        refused
            .fails_with("psql: error")
            .says(&format!("--allow {allow}"));
    });
}

fn start_postgres(world: &World) -> Process {
    let programs = world.sh("ls -dv /usr/lib/postgresql/*/bin | tail -1").ok();
    let data = world.mkdir("/srv/postgres");
    let initdb = world.cmd(format!("{programs}/initdb"));
    initdb.args(["--no-sync", "--auth=trust"]).arg(&data).ok();
    let (certificate, key) = world.ca.issue_pem(HOST);
    world.write(data.join("server.crt"), certificate);
    world.write_with_mode(data.join("server.key"), key, 0o600);
    world.write(data.join("pg_hba.conf"), "host all all all trust\n");
    let server = (world.cmd(format!("{programs}/postgres")))
        .args(["-l", "-k", "", "-h", &world.host(HOST).to_string(), "-D"])
        .arg(data)
        .spawn();
    server.wait_for_stderr("ready to accept connections");
    server
}
