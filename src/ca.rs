//! `egressd ca`, and which authority a gateway signs with.

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use egressd_proxy::Authority;

use crate::context::Context;
use crate::{keys, terminal};

#[derive(Args, Clone)]
#[group(id = "authority")]
pub(crate) struct Flags {
    /// The CA that signs for inspected hosts, in PEM [default: one kept in the state folder]
    #[arg(long, value_name = "FILE", requires = "ca_key")]
    ca_cert: Option<PathBuf>,
    /// Its private key
    #[arg(long, value_name = "FILE", requires = "ca_cert")]
    ca_key: Option<PathBuf>,
}

impl Flags {
    /// The files that were supplied.
    pub(crate) fn files(&self) -> impl Iterator<Item = &PathBuf> {
        self.ca_cert.iter().chain(&self.ca_key)
    }

    pub(crate) fn authority(&self, context: &Context) -> Result<Authority> {
        if let Some((certificate, key)) = self.ca_cert.as_ref().zip(self.ca_key.as_ref()) {
            return Ok(Authority::read(certificate, key)?);
        }
        let file = keys::authority_file(&context.state_dir()?)?;
        Ok(Authority::read(&file, &file)?)
    }
}

pub(crate) fn main(flags: &Flags, context: &Context) -> Result<ExitCode> {
    let pem = flags.authority(context)?.certificates_pem();
    if context.json {
        terminal::print_json(&serde_json::json!({"pem": pem}))?;
    } else {
        std::io::stdout().write_all(pem.as_bytes())?;
    }
    Ok(ExitCode::SUCCESS)
}
