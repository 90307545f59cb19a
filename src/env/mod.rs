//! `egressd env`: the variables with which a client uses a gateway and trusts its CA.

mod roots;

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context as _, Result};
use clap::Args;
use egressd_sandbox_launch::PROXY_ADDRESS;
use egressd_sandbox_launch::environment::Environment;
use sha2::{Digest, Sha256};

use crate::ca;
use crate::context::Context;
use crate::serve;
use crate::terminal;
use egressd_runtime::client_options::{
    self, BUNDLE, JAVA_OPTIONS, JAVA_STORE, NODE_OPTIONS, NODE_PRELOAD,
};
use egressd_runtime::keys;
use egressd_runtime::proxy_url::{self, ProxyUrl};
use egressd_runtime::sandbox::authority::{BUNDLE_VARIABLES, NODE_VARIABLE, NPM_VARIABLE};
use egressd_runtime::sandbox::java_store;

const NODE_ROOTS: &str = "ca.pem";

#[derive(Args)]
pub(crate) struct Flags {
    /// The gateway, as http://[NAME:TOKEN@]HOST:PORT [default: the one that runs with this state
    /// folder, else 127.0.0.1:3128]
    #[allow(
        rustdoc::broken_intra_doc_links,
        reason = "the brackets are for --help"
    )]
    #[arg(
        long,
        value_name = "URL",
        env = "EGRESSD_PROXY",
        hide_env_values = true
    )]
    proxy: Option<String>,
    /// Its CA's certificate, in PEM [default: fetched from the gateway]
    #[arg(long, value_name = "FILE")]
    ca_cert: Option<PathBuf>,
    /// Where to write the files that the variables name [default: under $XDG_DATA_HOME/egressd]
    #[arg(long, value_name = "DIR")]
    dir: Option<PathBuf>,
}

pub(crate) fn main(flags: &Flags, context: &Context) -> Result<ExitCode> {
    let (proxy, pem) = find_gateway(flags, context)?;
    let own = proxy_url::certificates(&pem);
    anyhow::ensure!(
        !own.is_empty(),
        "the gateway's CA has no certificate in PEM"
    );
    let (bundle, node_roots) = (roots::bundle(&own), roots::for_node(&own));
    let folder = match &flags.dir {
        Some(folder) => std::path::absolute(folder)?,
        None => {
            // Named by its content, so that no other shell's files change.
            let hash = Sha256::new_with_prefix(&bundle).chain_update(&node_roots);
            let data = context.xdg_folder("XDG_DATA_HOME", ".local/share");
            let data = data.context("there is no home folder to write to; pass --dir DIR")?;
            data.join("trust").join(hex::encode(&hash.finalize()[..8]))
        }
    };
    let name = folder.to_str().filter(|name| !name.contains(['"', '\\']));
    let name = name.context("Java and Node cannot be told of this folder; pass another --dir")?;
    let store = java_store::whole(&context.environment, &own.concat(), &bundle)?;
    for (file, content) in [
        (BUNDLE, bundle.as_bytes()),
        (NODE_ROOTS, node_roots.as_bytes()),
        (JAVA_STORE, &store),
        (NODE_PRELOAD, include_bytes!("fetch-proxy.cjs")),
    ] {
        let path = folder.join(file);
        publish(&path, content).with_context(|| format!("cannot write {}", path.display()))?;
    }
    let variables = variables(context, &proxy, name);
    if context.json {
        terminal::print_json(&variables)?;
    } else {
        let line = |(name, value): (&String, &String)| {
            format!("export {name}='{}'\n", value.replace('\'', r"'\''"))
        };
        let lines: String = variables.iter().map(line).collect();
        std::io::stdout().write_all(lines.as_bytes())?;
    }
    Ok(ExitCode::SUCCESS)
}

/// The gateway's address, and its certificates.
fn find_gateway(flags: &Flags, context: &Context) -> Result<(ProxyUrl, String)> {
    let given = flags.ca_cert.as_ref().map(|file| {
        std::fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))
    });
    let given = given.transpose()?;
    if let Some(url) = &flags.proxy {
        let proxy = ProxyUrl::parse(url)?;
        let pem = given.map_or_else(|| proxy.fetch_certificates(), Ok)?;
        return Ok((proxy, pem));
    }
    let mut running = egressd_runtime::approvals::client::running_gateways(&context.state_dir()?)?;
    anyhow::ensure!(
        running.len() < 2,
        "several gateways run with this state folder; choose one with --proxy URL"
    );
    if let Some(gateway) = running.pop() {
        let proxy = ProxyUrl::parse(&gateway.proxy.to_string())?;
        let pem = given.or(gateway.pem).context("the gateway has no CA")?;
        return Ok((proxy, pem));
    }
    let proxy = ProxyUrl::parse(serve::DEFAULT_ADDRESS)?;
    let pem = match given.map_or_else(|| proxy.fetch_certificates(), Ok) {
        Err(error) if proxy_url::is_absent(&error) => ca::of_future_gateway(context)?,
        pem => pem?,
    };
    Ok((proxy, pem))
}

fn variables(context: &Context, proxy: &ProxyUrl, folder: &str) -> BTreeMap<String, String> {
    // The same proxy variables as a sandbox gets, with the gateway's address.
    let mut sandbox = Environment::default();
    sandbox.use_proxy();
    let mut variables = BTreeMap::new();
    for (name, value) in sandbox.to_vec() {
        let value = value.to_string_lossy().into_owned();
        let is_address = value == format!("http://{PROXY_ADDRESS}");
        let value = match is_address {
            true => proxy.reveal(),
            false if name.eq_ignore_ascii_case("NO_PROXY") => with_own_exceptions(&value),
            false => value,
        };
        variables.insert(name.to_string_lossy().into_owned(), value);
    }
    let bundles = BUNDLE_VARIABLES.iter().chain([&NPM_VARIABLE]);
    let others = [
        (NODE_VARIABLE, format!("{folder}/{NODE_ROOTS}")),
        ("NODE_USE_ENV_PROXY", "1".into()),
        (
            NODE_OPTIONS,
            client_options::for_node(&context.environment, folder),
        ),
        (
            JAVA_OPTIONS,
            client_options::for_java(&context.environment, proxy, folder),
        ),
    ];
    let bundles = bundles.map(|&name| (name, format!("{folder}/{BUNDLE}")));
    variables.extend((bundles.chain(others)).map(|(name, value)| (name.to_owned(), value)));
    variables
}

/// For any user to read, since an init container writes them for another.
fn publish(path: &Path, content: &[u8]) -> std::io::Result<()> {
    if std::fs::read(path).is_ok_and(|there| there == content) {
        return Ok(());
    }
    std::fs::create_dir_all(path.with_file_name(""))?;
    keys::draft(path, content, 0o644)?.persist(path)?;
    Ok(())
}

/// `hosts`, and those that the user's own NO_PROXY names.
fn with_own_exceptions(hosts: &str) -> String {
    let own = ["NO_PROXY", "no_proxy"].map(|name| std::env::var(name).unwrap_or_default());
    let mut all = Vec::new();
    for host in [hosts, &own[0], &own[1]]
        .into_iter()
        .flat_map(|list| list.split(','))
    {
        if !host.trim().is_empty() && !all.contains(&host.trim()) {
            all.push(host.trim());
        }
    }
    all.join(",")
}
