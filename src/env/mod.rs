//! `egressd env`: the variables with which a client uses a gateway and trusts its CA.

mod install;
mod roots;

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context as _, Result};
use clap::Args;
use egressd_sandbox_launch::environment::Environment;
use egressd_sandbox_launch::{PROXY_ADDRESS, Variables};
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
/// A gateway answers for this host itself.
const REDIRECTED_GATEWAY: &str = "egressd.invalid:80";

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
    /// Make every user and service of this machine trust the gateway, as root. Without --proxy,
    /// the CA comes from http://egressd.invalid, and no proxy is set
    #[allow(rustdoc::bare_urls, reason = "it is for --help")]
    #[arg(long)]
    install: bool,
}

pub(crate) fn main(flags: &Flags, context: &Context) -> Result<ExitCode> {
    let (proxy, pem) = find_gateway(flags, context)?;
    anyhow::ensure!(
        !flags.install || !proxy.as_ref().is_some_and(ProxyUrl::has_login),
        "--install would let every user read the token; leave it out, and know this machine by `source`"
    );
    let own = proxy_url::certificates(&pem);
    anyhow::ensure!(
        !own.is_empty(),
        "the gateway's CA has no certificate in PEM"
    );
    if flags.install {
        // First, so that the bundle does not inherit an earlier gateway's CA from the system's.
        rustix::process::umask(rustix::fs::Mode::from_raw_mode(0o022));
        install::add_to_system(&own)?;
    }
    let (bundle, node_roots) = (roots::bundle(&own), roots::for_node(&own));
    let folder = match &flags.dir {
        Some(folder) => std::path::absolute(folder)?,
        None if flags.install => install::FOLDER.into(),
        None => {
            let data = context.xdg_folder("XDG_DATA_HOME", ".local/share");
            let data = data.context("there is no home folder to write to; pass --dir DIR")?;
            // Named by its content, so that no other shell's files change.
            data.join("trust").join(short_hash(&[&bundle, &node_roots]))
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
    let variables = if flags.install {
        // The options of whoever runs this are not for everyone.
        let options = [JAVA_OPTIONS, NODE_OPTIONS].into_iter();
        let options = options.filter_map(|name| Some((name, install::machines_own(name)?)));
        let variables = variables(&options.collect(), proxy.as_ref(), name);
        install::set_for_everyone(&variables)?;
        variables
    } else {
        variables(&context.environment, proxy.as_ref(), name)
    };
    if context.json {
        terminal::print_json(&variables)?;
    } else {
        std::io::stdout().write_all(exports(&variables).as_bytes())?;
    }
    Ok(ExitCode::SUCCESS)
}

fn short_hash(parts: &[&String]) -> String {
    let hash = parts.iter().fold(Sha256::new(), Sha256::chain_update);
    hex::encode(&hash.finalize()[..8])
}

/// As lines for a POSIX shell.
fn exports(variables: &BTreeMap<String, String>) -> String {
    let line = |(name, value): (&String, &String)| {
        format!("export {name}='{}'\n", value.replace('\'', r"'\''"))
    };
    variables.iter().map(line).collect()
}

/// The gateway's address, unless traffic is redirected to it, and its certificates.
fn find_gateway(flags: &Flags, context: &Context) -> Result<(Option<ProxyUrl>, String)> {
    let given = flags.ca_cert.as_ref().map(|file| {
        std::fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))
    });
    let given = given.transpose()?;
    if let Some(url) = &flags.proxy {
        let proxy = ProxyUrl::parse(url)?;
        let pem = given.map_or_else(|| proxy.fetch_certificates(), Ok)?;
        return Ok((Some(proxy), pem));
    }
    if flags.install {
        let fetch = || ProxyUrl::parse(REDIRECTED_GATEWAY)?.fetch_certificates();
        let pem = given.map_or_else(fetch, Ok);
        let why =
            "this machine's traffic is not redirected to a gateway; name one with --proxy URL";
        return Ok((None, pem.context(why)?));
    }
    let mut running = egressd_runtime::approvals::client::running_gateways(&context.state_dir()?)?;
    // During an upgrade, two processes have one socket.
    running.dedup_by_key(|gateway| gateway.proxy);
    anyhow::ensure!(
        running.len() < 2,
        "several gateways run with this state folder; choose one with --proxy URL"
    );
    if let Some(gateway) = running.pop() {
        let proxy = ProxyUrl::parse(&gateway.proxy.to_string())?;
        let pem = given.or(gateway.pem).context("the gateway has no CA")?;
        return Ok((Some(proxy), pem));
    }
    let proxy = ProxyUrl::parse(serve::DEFAULT_ADDRESS)?;
    let pem = match given.map_or_else(|| proxy.fetch_certificates(), Ok) {
        Err(error) if proxy_url::is_absent(&error) => ca::of_future_gateway(context)?,
        pem => pem?,
    };
    Ok((Some(proxy), pem))
}

fn variables(
    inherited: &Variables,
    proxy: Option<&ProxyUrl>,
    folder: &str,
) -> BTreeMap<String, String> {
    let mut variables = BTreeMap::new();
    let mut set = |name: &str, value| variables.insert(name.to_owned(), value);
    for name in BUNDLE_VARIABLES.iter().chain([&NPM_VARIABLE]) {
        set(name, format!("{folder}/{BUNDLE}"));
    }
    set(NODE_VARIABLE, format!("{folder}/{NODE_ROOTS}"));
    set(
        JAVA_OPTIONS,
        client_options::for_java(inherited, proxy, folder),
    );
    let Some(proxy) = proxy else {
        return variables;
    };
    set("NODE_USE_ENV_PROXY", "1".into());
    set(NODE_OPTIONS, client_options::for_node(inherited, folder));
    // The same proxy variables as a sandbox gets, with the gateway's address.
    let mut sandbox = Environment::default();
    sandbox.use_proxy();
    for (name, value) in sandbox.to_vec() {
        let value = value.to_string_lossy().into_owned();
        let is_address = value == format!("http://{PROXY_ADDRESS}");
        let value = match is_address {
            true => proxy.reveal(),
            false if name.eq_ignore_ascii_case("NO_PROXY") => with_own_exceptions(&value),
            false => value,
        };
        set(&name.to_string_lossy(), value);
    }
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
