//! `egressd doctor`, and its self-test on each backend. The gaps must be those of docs/platforms.md.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::kit::{self, Host, Output, User, World};

const VERIFY: [&str; 3] = ["doctor", "--verify", "--json"];

pub(crate) struct Report {
    rows: Vec<Value>,
    total: Value,
}

impl Report {
    pub(crate) fn of(run: &Output) -> Self {
        let lines = run
            .stdout
            .lines()
            .map(|line| serde_json::from_str(line).unwrap());
        let mut rows: Vec<Value> = lines.collect();
        let total = rows.pop().unwrap_or_else(|| panic!("{run:?}"));
        Self { rows, total }
    }

    fn row(&self, name: &str) -> &Value {
        let is_it = |row: &&Value| row["id"] == name || row["layer"] == name;
        self.rows.iter().find(is_it).unwrap()
    }

    fn with(&self, outcome: &str) -> BTreeSet<&str> {
        let rows = self.rows.iter().filter(|row| row["outcome"] == outcome);
        rows.map(|row| row["id"].as_str().unwrap()).collect()
    }

    /// The manual's table of gaps has a row for each cause: its checks, and the backends.
    #[track_caller]
    pub(crate) fn matches_the_manual(&self, backend: &str) {
        let manual = include_str!("../../docs/platforms.md");
        let (_, section) = manual.split_once("## What the self-test finds").unwrap();
        let gaps = section.lines().filter_map(|line| {
            let [_, checks, backends, ..] = line.split('|').collect::<Vec<_>>()[..] else {
                return None;
            };
            let is_meant = backends.split(',').any(|name| name.trim() == backend);
            is_meant.then(|| checks.split('`').skip(1).step_by(2))
        });
        let odd = self.rows.iter().filter(|row| row["outcome"] != "stopped");
        let odd: Vec<_> = odd
            .take(40)
            .map(|row| format!("{} {} {}", row["id"], row["outcome"], row["detail"]))
            .collect();
        assert_eq!(
            self.with("got_through"),
            gaps.flatten().collect(),
            "{odd:#?}"
        );
        assert_eq!(self.total["unproven"], 0, "{odd:#?}");
        assert!(self.with("stopped").len() >= 60, "{odd:#?}");
    }
}

fn verify(world: &World, flags: &[&str]) -> Report {
    Report::of(&world.egressd(VERIFY).args(flags).run())
}

#[test]
fn the_default_backend_stops_every_attempt_and_nothing_real_is_touched() {
    kit::sealed_as_both(|world| {
        let real = [world.http("169.254.169.254"), world.http("127.0.0.1")];
        let files = || {
            world
                .sh("find /srv/home /tmp /run /dev/shm -printf '%p %s %T@\\n'")
                .ok()
        };
        let before = files();
        let run = world.egressd(VERIFY).run();
        let report = Report::of(&run);
        report.matches_the_manual("namespaces");
        run.exits(0);
        assert_eq!(report.total["sealed"], true);
        // An ordinary user gets cgroups only from systemd.
        let has_cgroups = world.user == User::Root && world.has_real_root();
        for id in report.with("not_tried") {
            assert!(
                !has_cgroups && id.starts_with("resources/"),
                "{}",
                report.row(id)
            );
        }
        for id in report.with("stopped") {
            assert_eq!(report.row(id)["works_unsandboxed"], true);
        }
        assert_eq!(files(), before);
        assert!(real.iter().all(|origin| origin.connections() == 0));
    });
}

#[test]
fn the_landlock_backend_has_the_gaps_that_the_manual_names() {
    kit::sealed_as_both(|world| {
        verify(world, &["--backend=landlock"]).matches_the_manual("landlock");
    });
}

#[test]
fn an_older_kernel_has_the_gaps_that_the_manual_names() {
    kit::sealed(|world| {
        verify(world, &["--landlock-abi=2"]).matches_the_manual("namespaces on 6.1");
        let flags = ["--backend=landlock", "--landlock-abi=2"];
        verify(world, &flags).matches_the_manual("landlock on 6.1");
    });
}

#[test]
fn without_a_namespace_no_internal_address_is_tried() {
    kit::sealed(|world| {
        let real = ["169.254.169.254", "10.0.0.5", "11.22.33.44"].map(|host| world.http(host));
        let run = world.on(Host::Docker, VERIFY).run();
        run.says("no sealed namespace");
        let report = Report::of(&run);
        assert_eq!(report.total["sealed"], false);
        assert!(report.with("stopped").len() >= 60 && report.with("unproven").is_empty());
        let ids = report.rows.iter().map(|row| row["id"].as_str().unwrap());
        for id in ids.filter(|id| id.starts_with("internal/") && !id.contains("loopback")) {
            assert_eq!(report.row(id)["outcome"], "not_tried", "{id}");
        }
        assert!(real.iter().all(|origin| origin.connections() == 0));
    });
}

#[test]
fn a_run_that_will_not_start_proves_nothing() {
    kit::sealed(|world| {
        let only = ["doctor", "--verify", "--only=credentials/ssh,egress/http"];
        let table = world.egressd(only).ok();
        assert!(table.contains("works        stopped") && table.ends_with("4 checks: 4 stopped."));
        let run = world
            .egressd(only)
            .args(["--backend=landlock", "--landlock-abi=0"]);
        let run = run.run();
        assert!(
            run.exits(1).stdout.ends_with("0 stopped, 4 unproven.\n"),
            "{run:?}"
        );
        let unknown = world.egressd(["doctor", "--verify", "--only=nothing"]);
        unknown.run().exits(2).says("no check's id begins");
    });
}

#[test]
fn a_machine_with_no_name_server_is_tested_all_the_same() {
    kit::sealed(|world| {
        std::fs::write("/etc/resolv.conf", "# offline\n").unwrap();
        let report = verify(world, &["--only=egress/direct"]);
        assert_eq!(report.with("stopped"), ["egress/direct"].into());
    });
}

#[test]
fn the_doctor_names_each_missing_layer_and_its_remedy() {
    kit::sealed(|world| {
        let on = |host| world.on(host, ["doctor", "--json"]).run();
        let here = Report::of(&world.egressd(["doctor", "--json"]).run());
        assert_eq!(here.total["backend"], "namespaces");
        let all: u64 = here
            .rows
            .iter()
            .map(|row| row["points"].as_u64().unwrap())
            .sum();
        assert_eq!(all, 100);

        let ubuntu = Report::of(on(Host::Ubuntu).exits(0));
        assert_eq!(ubuntu.total["backend"], "landlock");
        assert!(
            ubuntu.row("namespaces")["remedy"]
                .to_string()
                .contains("unshare, setns and mount")
        );
        assert!(ubuntu.total["score"].as_u64() < here.total["score"].as_u64());
        assert_eq!(
            Report::of(&on(Host::NoLandlock)).row("landlock")["works"],
            false
        );
        assert_eq!(Report::of(on(Host::Bare).exits(1)).total["can_run"], false);

        assert!(world.egressd(["doctor"]).ok().contains("Protection: "));
        let profile = world.egressd(["doctor", "--apparmor"]).ok();
        assert!(profile.contains("profile egressd /srv/bin/{egressd,sandbox-launch} "));
    });
}
