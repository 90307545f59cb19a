//! `egressd policy presets`.

use std::process::ExitCode;

use anyhow::{Context as _, Result};
use clap::Args;
use egressd_policy::Preset;
use serde_json::json;

use crate::context::Context;
use crate::terminal::{print_json, print_line};

#[derive(Args)]
pub(crate) struct Flags {
    /// Print this preset in full
    name: Option<String>,
}

pub(super) fn main(flags: &Flags, context: &Context) -> Result<ExitCode> {
    let mut presets = Preset::all();
    if let Some(name) = &flags.name {
        let found = presets.iter().find(|preset| preset.name() == name);
        let found = found.with_context(|| {
            format!("unknown preset {name:?}; `egressd policy presets` lists them")
        })?;
        presets = std::slice::from_ref(found);
    }
    for preset in presets {
        let (name, summary) = (preset.name(), preset.summary());
        if context.json {
            print_json(&json!({"name": name, "summary": summary, "text": preset.text()}))?;
        } else if flags.name.is_some() {
            preset.text().lines().try_for_each(print_line)?;
        } else {
            print_line(format_args!("{name:<14}{summary}"))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}
