//! The audit log, through the commands that write, read and check it.

mod learning;
mod reading;
mod recovering;
mod replaying;
mod surviving;
mod verifying;

use std::path::PathBuf;

use serde_json::Value;

use crate::kit::{Cmd, World};

/// Written by the first release. It is never made anew: every release must open it as it is.
const SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/audit/v1");
const STATE: &str = "~/.local/state/egressd";

/// Puts the stored sample in the default state folder.
fn install_sample(world: &World) {
    for name in ["audit.db", "key", "head"] {
        world.write(
            format!("{STATE}/{name}"),
            std::fs::read(format!("{SAMPLE}/{name}")).unwrap(),
        );
    }
}

fn in_state(world: &World, name: &str) -> PathBuf {
    world.path(STATE).join(name)
}

/// `egressd WORDS`, split at spaces.
fn egressd(world: &World, words: &str) -> Cmd {
    world.egressd(words.split(' '))
}

/// Runs `sql` on the log, as its owner could.
fn edit(world: &World, sql: &str) {
    let script = "import sqlite3, sys; sqlite3.connect(sys.argv[1]).executescript(sys.argv[2])";
    world
        .cmd("python3")
        .args(["-c", script])
        .arg(in_state(world, "audit.db"))
        .arg(sql)
        .ok();
}

fn column(rows: &[Value], name: &str) -> Value {
    rows.iter().map(|row| row[name].clone()).collect()
}
