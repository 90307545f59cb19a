//! `egressd audit verify`: whether the log is as it was written.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::process::ExitCode;
use std::str::FromStr;

use anyhow::{Context as _, Result, anyhow, bail};
use clap::Args;
use egressd_audit::{DATABASE, Damage, Error, Fault, Head, KEY_FOLDER, Outcome, PublicKey, RunId};
use serde_json::{Value, json};

use crate::context::Context;
use crate::stores::PostgresFlags;
use crate::terminal::{notice, print_json, print_line};
use egressd_runtime::units::{counted, exact_moment, moment};

const EXIT_UNSIGNED_TAIL: u8 = 3;
/// The most that is read of a file that holds a key or a head.
const MAX_FILE_BYTES: u64 = 16 << 20;
const OPEN_RUNS_SHOWN: usize = 5;

#[derive(Args)]
pub(crate) struct Flags {
    /// Trust this installation key instead of the state folder's: 64 hex digits, or a file with
    /// them or with the output of an earlier `audit verify --json`
    #[arg(long, value_name = "KEY|FILE")]
    key: Vec<String>,
    /// Require the history that this earlier head pins: ID:HASH, or a file as for --key
    #[arg(long, value_name = "HEAD|FILE")]
    head: Vec<String>,
    /// In an archive, check only from this time on, as after `audit prune`
    #[arg(long, value_name = "TIME", value_parser = egressd_runtime::units::parse_time)]
    since: Option<i64>,
    #[command(flatten)]
    postgres: PostgresFlags,
}

pub(super) fn main(flags: &Flags, context: &Context) -> Result<ExitCode> {
    if let Some(endpoint) = flags.postgres.endpoint()? {
        return super::archive::verify(&endpoint, &flags.key, &flags.head, flags.since, context);
    } else if flags.since.is_some() {
        bail!("--since is for an archive; a state folder's log is checked whole");
    }
    let state = context.state_dir()?;
    let mut keys: Vec<PublicKey> = read_all(&flags.key, "key")?;
    let given_heads: Vec<Head> = read_all(&flags.head, "head")?;
    if keys.is_empty() {
        keys.push(own_key(&state)?);
    }
    // Someone who brings a key may be checking a copy, or be unable to read the key folder.
    let own_head = Head::of_installation(&state).or_else(|error| {
        if flags.key.is_empty() {
            Err(error)
        } else {
            Ok(None)
        }
    })?;
    let heads: Vec<Head> = given_heads.iter().copied().chain(own_head).collect();
    let outcome = egressd_audit::verify(&state, &keys, &heads)?;

    let (status, code) = status(&outcome);
    if outcome.damage.is_none() {
        if let Some(head) = given_heads
            .iter()
            .find(|head| outcome.expired_heads.contains(head))
        {
            bail!(
                "the head of event {} cannot be checked: retention has removed the events up to {}",
                head.id(),
                outcome.removed
            );
        }
        if heads.is_empty() && outcome.events > 0 {
            notice("with no head to check against, the removal of the newest runs would not show");
        }
    }
    if context.json {
        print_json(&as_json(status, &outcome, keys[0]))?;
    } else if let Some(damage) = &outcome.damage {
        print_damage(damage)?;
        if damage.fault == Fault::Missing && outcome.head.id() == 0 {
            notice(format_args!(
                "if the log was removed on purpose, start a new one by moving {DATABASE}* and {KEY_FOLDER} away together"
            ));
        }
    } else {
        print_intact(&outcome, keys[0])?;
    }
    Ok(ExitCode::from(code))
}

/// The outcome's name and exit status.
pub(super) fn status(outcome: &Outcome) -> (&'static str, u8) {
    match (&outcome.damage, outcome.unexplained_runs().next()) {
        (Some(_), _) => ("tampered", crate::EXIT_NEGATIVE),
        (None, None) => ("intact", 0),
        (None, _) => ("unsigned-tail", EXIT_UNSIGNED_TAIL),
    }
}

pub(super) fn read_small(path: &str) -> std::io::Result<String> {
    let mut text = String::new();
    File::open(path)?
        .take(MAX_FILE_BYTES)
        .read_to_string(&mut text)?;
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

fn own_key(state: &Path) -> Result<PublicKey> {
    PublicKey::of_installation(state).map_err(|error| {
        let log = state.join(DATABASE);
        if log.try_exists().is_ok_and(|exists| !exists) {
            Error::NoLog(log).into()
        } else {
            anyhow!("{error}; to check a copy of a log, pass its public key with --key")
        }
    })
}

/// Each argument is a value, or names a file that has one: alone, or as `field` of a JSON object.
fn read_all<T: FromStr<Err = &'static str>>(arguments: &[String], field: &str) -> Result<Vec<T>> {
    let read = |argument: &String| {
        argument.parse().or_else(|form| {
            let text = &read_small(argument).with_context(|| {
                format!("--{field}: {form}, and {argument} is no readable file")
            })?;
            let json = match serde_json::from_str(text) {
                Err(cause) if text.contains('{') => {
                    bail!("--{field}: {argument} is not JSON: {cause}")
                }
                other => other.unwrap_or(Value::Null),
            };
            let value = json[field].as_str().unwrap_or(text).parse();
            value.map_err(|_| anyhow!("--{field}: {argument} holds no {field}: {form}"))
        })
    };
    arguments.iter().map(read).collect()
}

pub(super) fn as_json(status: &str, outcome: &Outcome, key: PublicKey) -> Value {
    let names = |runs: &[RunId]| Vec::from_iter(runs.iter().map(ToString::to_string));
    let damage = outcome.damage.map(|damage| {
        json!({
            "fault": damage.fault.as_str(),
            "first": damage.first,
            "last": damage.last,
            "run": damage.run.map(|run| run.to_string()),
        })
    });
    json!({
        "status": status,
        "events": outcome.events,
        "runs": outcome.runs,
        "open_runs": names(&outcome.open_runs),
        "running_runs": names(&outcome.running_runs),
        "killed_runs": names(&outcome.killed_runs),
        "lost": outcome.lost,
        "removed": outcome.removed,
        "removed_at": outcome.removed_at.map(exact_moment),
        "key": key.to_string(),
        // A tampered log has no head worth keeping.
        "head": damage.is_none().then(|| outcome.head.to_string()),
        "damage": damage,
    })
}

pub(super) fn print_damage(damage: &Damage) -> Result<()> {
    let events = match (damage.first, damage.last) {
        (first, last) if first >= last => format!("event {first}"),
        (first, last) => format!("events {first} to {last}"),
    };
    let run = damage
        .run
        .map(|run| format!(" of run {run}"))
        .unwrap_or_default();
    print_line(format_args!(
        "tampered: {events}{run}: {}",
        damage.fault.describe()
    ))?;
    Ok(())
}

pub(super) fn print_intact(outcome: &Outcome, key: PublicKey) -> Result<()> {
    let extent = format!(
        "{} in {}",
        counted(outcome.events, "event"),
        counted(outcome.runs as u64, "run")
    );
    let unexplained: Vec<_> = outcome.unexplained_runs().copied().collect();
    if unexplained.is_empty() {
        print_line(format_args!("intact: {extent}"))?;
    } else {
        let open = counted(unexplained.len() as u64, "run");
        print_line(format_args!(
            "unsigned tail: {extent} verify, but the end of {open} is not signed"
        ))?;
    }
    for (label, runs, fate) in [
        (
            "open:",
            &unexplained,
            "was killed or cut off, and no later run has recorded that",
        ),
        ("running:", &outcome.running_runs, "is still going"),
        (
            "killed:",
            &outcome.killed_runs,
            "was killed, and may lack its last events",
        ),
    ] {
        for run in runs.iter().rev().take(OPEN_RUNS_SHOWN) {
            print_line(format_args!("  {label:10} {run} {fate}"))?;
        }
    }
    if outcome.lost > 0 {
        print_line(format_args!(
            "  lost:      {} could not be written",
            counted(outcome.lost, "event")
        ))?;
    }
    if let Some(time) = outcome.removed_at {
        print_line(format_args!(
            "  retention: removed events 1 to {}, last at {}",
            outcome.removed,
            moment(time)
        ))?;
    }
    print_line(format_args!("  key:       {key}"))?;
    Ok(print_line(format_args!("  head:      {}", outcome.head))?)
}
