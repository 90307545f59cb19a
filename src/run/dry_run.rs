//! `run --dry-run`: the effective policy, and what it comes to on this machine.

use std::collections::BTreeMap;

use anyhow::Result;
use egressd_sandbox_launch::Mount;
use egressd_sandbox_launch::environment::Reason;
use serde_json::json;

use super::Flags;
use crate::context::Context;
use crate::terminal::{print_json, print_line};
use egressd_runtime::sandbox::{environment, files, nesting, secrets};

pub(crate) fn print(flags: &Flags, context: &Context) -> Result<()> {
    let context = &context.in_repo(flags.repo.clone());
    let policy = flags.load_policy(context)?;
    let layout = files::layout(&policy, &flags.options(&policy, context)?, context)?;
    let rules = egressd_runtime::engine::from_policy(&policy)?;
    let environment = environment::build(&context.environment, &policy, &layout, &rules, |_| {});
    let nested = secrets::search_env_files(&rules, &layout)?;
    let engine = secrets::add_known_values(&rules, &environment, layout.workspace(), nested);

    let mut here: BTreeMap<&str, Vec<String>> = BTreeMap::new();
    let mut list = |heading, item: &dyn std::fmt::Display| {
        here.entry(heading).or_default().push(item.to_string())
    };
    for (path, mount) in layout.mounts().iter() {
        let heading = match mount {
            Mount::Hide if path == "/dev" || !path.exists() => continue,
            Mount::Hide => "hidden",
            Mount::Write => "writable",
            Mount::Private => "private",
            Mount::Cache { .. } => "caches",
            Mount::Device => "devices",
            Mount::Socket => "sockets",
            _ => "read_only",
        };
        list(heading, &path.display());
    }
    if let Some(layer) = layout.mounts().home_layer() {
        list("home_layer", &layer.home().display());
    }
    layout
        .mounts()
        .readable()
        .into_iter()
        .flatten()
        .for_each(|path| list("readable", &path.display()));
    layout
        .mounts()
        .guarded()
        .for_each(|path| list("guarded", &path.display()));
    layout
        .reserved()
        .iter()
        .for_each(|path| list("read_only", &path.display()));
    layout
        .mounts()
        .watched()
        .into_iter()
        .for_each(|path| list("watched", &path.display()));
    layout
        .unmatched()
        .iter()
        .for_each(|rule| list("rules_that_match_nothing", rule));
    if nesting::is_wanted(&policy, &layout, &context.state_dir()?) {
        list(
            "layers",
            &"nested sandboxes, in place of Landlock's rules for files",
        );
    }
    for name in policy.commands().builtin_denials() {
        list("refused_commands", &name);
    }
    for variable in environment.withheld() {
        list(
            if variable.reason == Reason::Secret {
                "withheld_secrets"
            } else {
                "withheld_variables"
            },
            &variable.name,
        );
    }

    // `env.set` may hold a secret.
    if context.json {
        let policy: serde_json::Value =
            serde_json::from_str(&engine.redact(&serde_json::to_string(&policy)?))?;
        return Ok(print_json(&json!({"policy": policy, "sandbox": here}))?);
    }
    engine
        .redact(&policy.to_yaml()?)
        .lines()
        .try_for_each(print_line)?;
    print_line("# On this machine, with the built-in rules:")?;
    for (heading, items) in here {
        print_line(format_args!("# {}:", heading.replace('_', " ")))?;
        items
            .iter()
            .try_for_each(|item| print_line(format_args!("#   {item}")))?;
    }
    Ok(())
}
