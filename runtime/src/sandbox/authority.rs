//! The CA of one run. Its key stays in this process's memory; its certificate is put wherever
//! programs in the sandbox look for roots.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use egressd_proxy::Authority;
use egressd_sandbox_launch::environment::Environment;
use egressd_sandbox_launch::{Mount, Mounts, Variables};

use super::java_store;

const LIFETIME: Duration = Duration::from_hours(365 * 24);
const MAX_BUNDLE_BYTES: u64 = 8 << 20;
/// The run's CA, and any that the user's NODE_EXTRA_CA_CERTS named.
const EXTRA_FILE: &str = "/run/egressd/ca.pem";
/// Stands in where the system has no bundle.
const OWN_BUNDLE: &str = "/run/egressd/ca-bundle.pem";
pub const SYSTEM_BUNDLES: &[&str] = &[
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/ca-bundle.pem",
    "/etc/ssl/cert.pem",
];
/// Each replaces a tool's roots, so each names the whole bundle.
pub const BUNDLE_VARIABLES: &[&str] = &[
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "REQUESTS_CA_BUNDLE",
    "PIP_CERT",
    "GIT_SSL_CAINFO",
    "CARGO_HTTP_CAINFO",
    "AWS_CA_BUNDLE",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "HTTPLIB2_CA_CERTS",
    "NIX_SSL_CERT_FILE",
    "DENO_CERT",
    "CLOUDSDK_CORE_CUSTOM_CA_CERTS_FILE",
    "CONDA_SSL_VERIFY",
    "BUNDLE_SSL_CA_CERT",
];
pub const NODE_VARIABLE: &str = "NODE_EXTRA_CA_CERTS";
/// A `cafile` in npm's settings, often the system's bundle, overrides Node's variable.
pub const NPM_VARIABLE: &str = "npm_config_cafile";
/// These browsers take further roots only from an administrator's policy.
const BROWSER_SETTINGS: &[&str] = &["/etc/chromium", "/etc/opt/chrome"];

pub(super) struct RunAuthority {
    pub(super) authority: Arc<Authority>,
    pub(super) trust: Trust,
}

/// The files by which a sandbox trusts a CA.
pub struct Trust {
    bundle: PathBuf,
}

impl Trust {
    /// Adds the certificates in `pem` to each store of roots. Java and the browsers get the first.
    pub fn install(pem: String, mounts: &mut Mounts, variables: &Variables) -> Result<Self> {
        let first = pem::parse(&pem)?;
        let system = SYSTEM_BUNDLES
            .iter()
            .find_map(|path| visible(Path::new(path), mounts));
        let read = |path: Option<&Path>| path.and_then(read_limited).unwrap_or_default();
        // Hosts under `passthrough` still need the roots that the user has chosen.
        let chosen = |variable| {
            let path = visible(Path::new(variables.get(variable)?), mounts)?;
            Some(path).filter(|path| Some(path) != system.as_ref())
        };
        let nodes = read(chosen(NODE_VARIABLE).as_deref());
        let files: BTreeSet<_> = BUNDLE_VARIABLES
            .iter()
            .copied()
            .filter_map(chosen)
            .collect();
        let users: Vec<_> = files.iter().map(|file| read(Some(file))).collect();
        let users = users.join(&b'\n');
        let added = [Vec::new(), users, pem.clone().into()].join(&b'\n');
        let whole_bundle = || [read(system.as_deref()), added.clone()].concat();

        let stores: BTreeSet<_> = java_store::locations(variables)
            .filter_map(|path| visible(&path, mounts))
            .collect();
        let mut has_java = false;
        for store in stores {
            if let Ok(mount) = java_store::with_root(&store, first.contents(), whole_bundle) {
                mounts.set(&store, mount);
                if !std::mem::replace(&mut has_java, true) {
                    let option = "-Djavax.net.ssl.trustStore=";
                    mounts.redirect("JAVA_TOOL_OPTIONS", option, &store, &[]);
                }
            }
        }
        for folder in BROWSER_SETTINGS {
            add_browser_policy(Path::new(folder), first.contents(), mounts);
        }
        let (bundle_path, bundle) = match system {
            Some(path) => {
                let kept = 0..path.metadata()?.len();
                mounts.redirect(NPM_VARIABLE, "", &path, &[]);
                (
                    path,
                    Mount::Amended {
                        before: Vec::new(),
                        kept,
                        after: added,
                    },
                )
            }
            None => (OWN_BUNDLE.into(), Mount::File(added)),
        };
        mounts.set(&bundle_path, bundle);
        mounts.set(EXTRA_FILE, Mount::File([pem.into(), nodes].concat()));
        Ok(Self {
            bundle: bundle_path,
        })
    }

    pub fn announce(&self, environment: &mut Environment) {
        BUNDLE_VARIABLES
            .iter()
            .for_each(|name| environment.set(name, &self.bundle));
        environment.set(NODE_VARIABLE, EXTRA_FILE);
        crate::client_options::drop_gateway_options(environment);
    }
}

impl RunAuthority {
    pub(super) fn install(mounts: &mut Mounts, variables: &Variables) -> Result<Self> {
        let authority = Arc::new(Authority::generate("egressd run", LIFETIME)?);
        let trust = Trust::install(authority.certificates_pem(), mounts, variables)?;
        Ok(Self { authority, trust })
    }

    /// For an image, whose own roots cannot be read beforehand: it gets the host's, in `files`.
    pub(super) fn for_container(
        mounts: &Mounts,
        variables: &Variables,
        files: &mut Vec<(PathBuf, Vec<u8>)>,
    ) -> Result<Self> {
        let authority = Arc::new(Authority::generate("egressd run", LIFETIME)?);
        let read = |path: &Path| read_limited(&visible(path, mounts)?);
        let system = SYSTEM_BUNDLES.iter().find_map(|path| read(path.as_ref()));
        let [users, nodes] = ["SSL_CERT_FILE", NODE_VARIABLE]
            .map(|variable| read(variables.get(variable)?.as_ref()));
        let with_own = |others: Vec<Option<Vec<u8>>>| {
            let parts = others.into_iter().flatten();
            let parts: Vec<_> = parts.chain([authority.certificates_pem().into()]).collect();
            parts.join(&b'\n')
        };
        let bundle = PathBuf::from(SYSTEM_BUNDLES[0]);
        files.push((bundle.clone(), with_own(vec![system, users])));
        files.push((EXTRA_FILE.into(), with_own(vec![nodes])));
        let trust = Trust { bundle };
        Ok(Self { authority, trust })
    }
}

pub(super) fn names_roots(variable: &str) -> bool {
    BUNDLE_VARIABLES.contains(&variable) || variable == NODE_VARIABLE
}

/// The real path of a file that the sandbox would see anyway, and could not change.
fn visible(path: &Path, mounts: &Mounts) -> Option<PathBuf> {
    path.canonicalize()
        .ok()
        .filter(|path| path.is_file() && !mounts.conceals(path) && !mounts.writes_through(path))
}

pub fn read_limited(path: &Path) -> Option<Vec<u8>> {
    path.metadata()
        .ok()
        .filter(|file| file.len() <= MAX_BUNDLE_BYTES)
        .and_then(|_| std::fs::read(path).ok())
}

/// Adds a file to a folder of the host's, by putting the folder together anew from its entries.
fn add_browser_policy(settings: &Path, certificate: &[u8], mounts: &mut Mounts) {
    let managed = settings.join("policies/managed");
    let Some(folder) = managed
        .ancestors()
        .take(3)
        .find(|folder| folder.canonicalize().is_ok_and(|real| real == *folder))
    else {
        return;
    };
    if mounts
        .covering(folder)
        .is_some_and(|(_, mount)| *mount != Mount::ReadOnly)
    {
        return;
    }
    mounts.set(folder, Mount::Private);
    for entry in folder.read_dir().into_iter().flatten().flatten() {
        if !entry.path().is_symlink() {
            mounts.set(entry.path(), Mount::ReadOnly);
        } else if let Some(content) = visible(&entry.path(), mounts)
            .as_deref()
            .and_then(read_limited)
        {
            mounts.set(entry.path(), Mount::File(content));
        }
    }
    let base64 = BASE64_STANDARD.encode(certificate);
    // The last file by name wins.
    mounts.set(
        managed.join("zz-egressd.json"),
        Mount::File(
            serde_json::json!({"CACertificates": [base64]})
                .to_string()
                .into(),
        ),
    );
}
