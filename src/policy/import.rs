//! `egressd policy import`.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, anyhow, bail};
use clap::Args;
use egressd_import::{Format, Kind, MAX_IMPORT_BYTES};
use egressd_policy::{Loader, syntax};

use crate::context::Context;
use crate::terminal;
use egressd_runtime::locations;
use egressd_runtime::locations::Additions;

#[derive(Args)]
pub(crate) struct Flags {
    /// srt or GritGuard settings, an agentsh policy, agentvault.yaml or a Smokescreen ACL
    file: PathBuf,
    /// The format, if it is not recognised: srt, gritguard, agentsh, agentvault or smokescreen
    #[arg(long, value_name = "FORMAT")]
    from: Option<Format>,
}

pub(super) fn main(flags: &Flags, context: &Context) -> Result<ExitCode> {
    let name = flags.file.display();
    let content = locations::read_policy_file(&flags.file)?;
    let text = syntax::decode(content).map_err(|why| anyhow!("{name}: {why}"))?;
    if text.len() > MAX_IMPORT_BYTES {
        bail!(
            "{name}: a file to import has at most {} MiB",
            MAX_IMPORT_BYTES >> 20
        );
    }
    let Some(import) = egressd_import::import(&text, flags.from, &context.places(None)) else {
        return Err(unrecognised(&flags.file, &text));
    };
    // Loading the result shows its mistakes as `--policy` would, and proves what is printed.
    let conversion = import.clone();
    let loader = Loader::new().convert_with(move |_| Some(conversion.clone().into()));
    locations::compile(loader.file(&flags.file, text), &Additions::default())?;
    if context.json {
        terminal::print_json(&import)?;
    } else {
        std::io::stdout().write_all(import.policy.as_bytes())?;
    }
    import.notice.into_iter().for_each(terminal::notice);
    let lost = import
        .differences
        .iter()
        .filter(|difference| difference.kind == Kind::NotEnforced)
        .count();
    if lost > 0 {
        terminal::notice(format_args!(
            "restrictions of {name} that do not hold in the result: {lost}; they are listed at its top"
        ));
    }
    Ok(ExitCode::SUCCESS)
}

fn unrecognised(file: &Path, text: &str) -> anyhow::Error {
    let name = file.display();
    let is_mapping =
        syntax::parse(text).map(|document| matches!(document.value, syntax::Value::Map(_)));
    let is_toml = text
        .parse::<toml::Table>()
        .is_ok_and(|table| !table.is_empty());
    let has_keys = text.lines().any(|line| {
        !line.trim_start().starts_with('#')
            && (line.contains(": ") || line.contains("\":") || line.ends_with(':'))
    });
    match (is_mapping, Loader::new().file(file, text).load()) {
        _ if text.trim().is_empty() => anyhow!("{name} is empty"),
        _ if is_toml => anyhow!(
            "{name} needs no import. A policy loads a gitleaks file with `dlp: {{gitleaks: {name}}}`"
        ),
        (Err(_), Err(mistakes)) if has_keys => mistakes.into(),
        (Ok(true), Ok(_)) => anyhow!("{name} is an egressd policy already"),
        (Ok(true), _) => {
            anyhow!("{name} is in no format that egressd knows; name the format with --from")
        }
        _ => anyhow!(
            "{name} is not a policy. A policy loads a list of hosts with `{{file: {name}}}` under network.allow or network.deny"
        ),
    }
}
