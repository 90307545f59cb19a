//! `egressd ca`, and which authority a gateway signs with.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context as _, Result, ensure};
use clap::Args;
use egressd_proxy::Authority;
use egressd_runtime::gateway::KeyFiles;

use crate::context::Context;
use crate::terminal;
use egressd_runtime::keys;
use egressd_runtime::locations::create_private_folder;
use egressd_runtime::proxy_url::ProxyUrl;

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

#[derive(Args)]
pub(crate) struct Command {
    #[command(flatten)]
    supplied: Flags,
    /// Fetch it from the gateway at this URL
    #[arg(long, value_name = "URL", conflicts_with = "ca_cert")]
    proxy: Option<String>,
    /// Make a CA for several replicas to share, as DIR/ca.pem and DIR/ca.key
    #[arg(long, value_name = "DIR", conflicts_with_all = ["ca_cert", "proxy"])]
    create: Option<PathBuf>,
}

impl Flags {
    pub(crate) fn files(&self) -> Option<KeyFiles> {
        let (certificate, key) = self.ca_cert.clone().zip(self.ca_key.clone())?;
        Some(KeyFiles { certificate, key })
    }
}

pub(crate) fn main(command: &Command, context: &Context) -> Result<ExitCode> {
    let pem = match (&command.create, &command.proxy, command.supplied.files()) {
        (Some(folder), ..) => create(folder)?,
        (_, Some(url), _) => ProxyUrl::parse(url)?.fetch_certificates()?,
        (.., Some(files)) => Authority::read(&files.certificate, &files.key)?.certificates_pem(),
        _ => of_this_state_folder(context)?,
    };
    if context.json {
        terminal::print_json(&serde_json::json!({"pem": pem}))?;
    } else {
        std::io::stdout().write_all(pem.as_bytes())?;
    }
    Ok(ExitCode::SUCCESS)
}

/// A running gateway is asked, since it may have been given a CA with --ca-cert.
fn of_this_state_folder(context: &Context) -> Result<String> {
    let running = egressd_runtime::approvals::client::running_gateways(&context.state_dir()?)?;
    let mut all: Vec<_> = running
        .into_iter()
        .filter_map(|gateway| gateway.pem)
        .collect();
    all.dedup();
    ensure!(
        all.len() < 2,
        "gateways with different CAs run with this state folder; choose one with --proxy URL"
    );
    all.pop().map_or_else(|| of_future_gateway(context), Ok)
}

/// The certificate in the state folder, where no gateway is running. Says so, since the one that
/// the user means may be running with another folder.
pub(crate) fn of_future_gateway(context: &Context) -> Result<String> {
    let (file, is_new) = keys::authority_file(&context.state_dir()?)?;
    let action = if is_new { "made a new" } else { "this is the" };
    terminal::notice(format_args!(
        "no gateway is running with this state folder; {action} CA in {}, for one that starts with \
         it. For another gateway's, pass --proxy URL or its --state",
        file.display()
    ));
    Ok(Authority::read(&file, &file)?.certificates_pem())
}

fn create(folder: &Path) -> Result<String> {
    let (certificate, key) = (folder.join("ca.pem"), folder.join("ca.key"));
    for file in [&certificate, &key] {
        let name = file.display();
        ensure!(file.symlink_metadata().is_err(), "{name} exists already");
    }
    let authority = keys::new_authority()?;
    let pem = authority.certificates_pem();
    create_private_folder(folder)?;
    for (file, content, mode) in [
        (&key, &authority.key_pem()?, 0o600),
        (&certificate, &pem, 0o644),
    ] {
        keys::draft(file, content.as_bytes(), mode)
            .and_then(|draft| Ok(draft.persist_noclobber(file)?))
            .with_context(|| format!("cannot write {}", file.display()))?;
    }
    terminal::notice(format_args!(
        "made a new CA. Give each replica --ca-cert {} --ca-key {}",
        certificate.display(),
        key.display()
    ));
    Ok(pem)
}
