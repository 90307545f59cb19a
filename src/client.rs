//! `egressd client`: makes, lists, removes and stops a gateway's clients. It writes to the store that
//! the gateways follow, so none has to be running.

use std::process::ExitCode;

use anyhow::{Result, anyhow, ensure};
use clap::{Args, Subcommand};
use egressd_audit::shipping::Spool;
use egressd_fleet::records::{Change, Conflict, Store};
use egressd_policy::{Loader, Policy};
use egressd_runtime::approvals::client::running_gateways;
use egressd_runtime::approvals::user_named;
use egressd_runtime::control::clients::{self, Client, NewClient, Terms};
use egressd_runtime::control::stops::{self, Extent, Stop};
use egressd_runtime::locations::Additions;
use serde_json::json;

use crate::context::Context;
use crate::stores::PostgresFlags;
use crate::terminal::{notice, print_json, print_line};

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Make a client with one of the policy's roles, and print its token
    Add(AddFlags),
    /// Show the clients that were made this way, and the stops in force
    List {
        /// Only the clients with this role
        #[arg(long)]
        role: Option<String>,
        #[command(flatten)]
        store: PostgresFlags,
    },
    /// Revoke a client, and cut its connections
    Remove {
        name: String,
        #[command(flatten)]
        store: PostgresFlags,
    },
    /// Halt one client, one host or all traffic, until `resume`
    Stop {
        #[command(flatten)]
        extent: ExtentFlags,
        /// A remark for the audit log
        #[arg(long, value_name = "TEXT")]
        note: Option<String>,
        #[command(flatten)]
        store: PostgresFlags,
    },
    /// Lift a stop
    Resume {
        #[command(flatten)]
        extent: ExtentFlags,
        #[command(flatten)]
        store: PostgresFlags,
    },
}

#[derive(Args)]
pub(crate) struct AddFlags {
    name: String,
    /// One of the policy's `roles`
    #[arg(long)]
    role: String,
    /// How long it lasts, like 30m, 7d or never [default: 24h]
    #[arg(long, value_name = "TIME")]
    ttl: Option<String>,
    /// A further host, which the role's `may_allow` must cover
    #[arg(long, value_name = "HOST", value_delimiter = ',')]
    allow: Vec<String>,
    /// Know it by the address or range that it connects from, in place of a token
    #[arg(long, value_name = "ADDR")]
    source: Option<String>,
    #[command(flatten)]
    store: PostgresFlags,
}

#[derive(Args)]
#[group(required = true, multiple = false)]
pub(crate) struct ExtentFlags {
    /// A client of any kind, or a session
    name: Option<String>,
    /// A host, as --deny takes it
    #[arg(long)]
    host: Option<String>,
    /// All traffic
    #[arg(long)]
    all: bool,
}

impl From<ExtentFlags> for Extent {
    fn from(ExtentFlags { name, host, all }: ExtentFlags) -> Self {
        let client = name;
        Self { client, host, all }
    }
}

pub(crate) fn main(command: Command, context: &Context) -> Result<ExitCode> {
    ensure!(
        std::env::var_os("EGRESSD_SANDBOX").is_none(),
        "a process in a sandbox cannot manage clients; ask your operator"
    );
    let by = format!(
        "{}, with egressd client",
        user_named(rustix::process::geteuid().as_raw())
    );
    match command {
        Command::Add(flags) => add(flags, &by, context)?,
        Command::List { role, store } => {
            list(&mut open(&store, context)?, role.as_deref(), context)?
        }
        Command::Remove { name, store } => {
            let explain = |conflict| clients::describe_conflict(&name, &conflict);
            write(
                &mut open(&store, context)?,
                &clients::removal(&name, &by),
                context,
                explain,
            )?;
            report(context, "removed", &format!("the client {name}"))?;
        }
        Command::Stop {
            extent,
            note,
            store,
        } => {
            let (stop, change) = Extent::from(extent).stop(&note.unwrap_or_default(), &by)?;
            write(&mut open(&store, context)?, &[change], context, |_| {
                String::new()
            })?;
            report(context, "stopped", &stop.extent.describe()?)?;
        }
        Command::Resume { extent, store } => {
            let (extent, mut store) = (Extent::from(extent), open(&store, context)?);
            let what = extent.describe()?;
            let explain =
                |_| format!("{what} is not stopped; `egressd client list` shows the stops");
            write(&mut store, &[extent.resume(&by)?], context, explain)?;
            report(context, "resumed", &what)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// A change in the wrong store would seem to work, and stop nothing.
fn open(flags: &PostgresFlags, context: &Context) -> Result<Store> {
    let (state, postgres) = (context.state_dir()?, flags.endpoint()?);
    ensure!(
        postgres.is_some() || Spool::mark_in(&state).is_none(),
        "this state folder is a replica's, whose clients are in PostgreSQL; \
         name it with --postgres, --postgres-file or EGRESSD_POSTGRES"
    );
    Ok(Store::new(&state, postgres))
}

fn write(
    store: &mut Store,
    changes: &[Change],
    context: &Context,
    explain: impl FnOnce(Conflict) -> String,
) -> Result<()> {
    let state = (!store.is_shared())
        .then(|| context.create_state_dir())
        .transpose()?;
    let outcome: Result<(), _> = store.write(&[changes])?.into_iter().collect();
    outcome.map_err(|conflict| anyhow!(explain(conflict)))?;
    if let Some(state) = state
        && running_gateways(&state)?.is_empty()
    {
        notice(format_args!(
            "no gateway is running with the state folder {}; this holds for the next that does",
            state.display()
        ));
    }
    Ok(())
}

fn report(context: &Context, done: &str, what: &str) -> Result<()> {
    Ok(match context.json {
        true => print_json(&json!({done: what})),
        false => print_line(format_args!("{done} {what}")),
    }?)
}

/// The roles and clients of the policy that is named, or else of the one that the gateways have.
fn policy(store: &mut Store, context: &Context) -> Result<(Policy, Vec<String>)> {
    if let (None, Some(outline)) = (&context.policy, store.live(clients::OUTLINE)?.first()) {
        return clients::read_outline(outline);
    }
    let policy = context.load_policy_with(Loader::new().for_gateway(), &Additions::default())?;
    let names = policy
        .clients()
        .all()
        .iter()
        .map(|it| it.name().to_string())
        .collect();
    Ok((policy, names))
}

fn add(flags: AddFlags, by: &str, context: &Context) -> Result<()> {
    let mut store = open(&flags.store, context)?;
    let (policy, names) = policy(&mut store, context)?;
    let new = NewClient {
        name: flags.name,
        role: flags.role,
        ttl: flags.ttl,
        allow: flags.allow,
        source: flags.source,
    };
    let is_taken = |name: &str| names.iter().any(|taken| taken == name);
    let (client, changes) = new.prepare(
        &Terms {
            policy: &policy,
            is_taken: &is_taken,
        },
        by,
    )?;
    write(&mut store, &changes, context, |it| {
        clients::describe_conflict(&client.name, &it)
    })?;
    if context.json {
        return Ok(print_json(&client)?);
    }
    notice(format_args!("added {}", describe(&client)));
    Ok(client.token.map_or(Ok(()), print_line)?)
}

fn list(store: &mut Store, role: Option<&str>, context: &Context) -> Result<()> {
    let all = store.live(clients::KIND)?;
    let all = all.iter().filter_map(Client::of);
    let all = Vec::from_iter(all.filter(|client| role.is_none_or(|role| role == client.role)));
    for client in &all {
        match context.json {
            true => print_json(client)?,
            false => print_line(describe(client))?,
        }
    }
    if all.is_empty() && !context.json {
        notice("there are no such clients; `egressd client add` makes one");
    }
    for record in store.live(stops::KIND)? {
        let stop = Stop::of(&record);
        let line = format!(
            "stopped: {}, since {}, by {}. {}",
            record.name, stop.created_at, stop.by, stop.note
        );
        match context.json {
            true => print_json(&json!({"stop": stop}))?,
            false => print_line(line.trim_end_matches(['.', ' ']))?,
        }
    }
    Ok(())
}

fn describe(client: &Client) -> String {
    let mut line = format!("{}: role {}", client.name, client.role);
    line.extend(
        client
            .source
            .iter()
            .map(|source| format!(", from {source}")),
    );
    if !client.allow.is_empty() {
        line += &format!(", may also reach {}", client.allow.join(" "));
    }
    let end = client.expires_at.as_deref().unwrap_or("it is removed");
    format!("{line}, until {end}")
}
