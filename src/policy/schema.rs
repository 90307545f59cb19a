//! `egressd policy schema`.

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;

use crate::context::Context;

pub(super) fn main(context: &Context) -> Result<ExitCode> {
    let schema = egressd_policy::json_schema();
    if context.json {
        crate::terminal::print_json(&schema)?;
    } else {
        writeln!(std::io::stdout(), "{schema:#}")?;
    }
    Ok(ExitCode::SUCCESS)
}
