//! Files of roots that have the gateway's CA, and keep those that `passthrough` hosts need.

use std::collections::HashSet;
use std::path::Path;

use crate::terminal::notice;
use egressd_runtime::proxy_url::certificates;
use egressd_runtime::sandbox::authority::{NODE_VARIABLE, SYSTEM_BUNDLES, read_limited};

/// What follows it is left out when such a file is read again, so no earlier gateway stays trusted.
const MARK: &str = "# The CA of an egressd gateway\n";

/// The system's roots, those that the user has chosen, and `own`.
pub(super) fn bundle(own: &[String]) -> String {
    let mut systems = SYSTEM_BUNDLES.iter().map(|path| read(path.as_ref()));
    let mut roots = systems.find(|roots| !roots.is_empty()).unwrap_or_default();
    roots.extend(named_by("SSL_CERT_FILE"));
    if roots.is_empty() {
        notice("this machine has no root certificates, so `passthrough` hosts will not be trusted");
    }
    join(roots, own)
}

/// Node adds these to roots of its own.
pub(super) fn for_node(own: &[String]) -> String {
    join(named_by(NODE_VARIABLE), own)
}

fn join(mut roots: Vec<String>, own: &[String]) -> String {
    let mut seen = HashSet::new();
    roots.retain(|root| seen.insert(root.clone()));
    [roots.concat(), MARK.into(), own.concat()].concat()
}

fn named_by(variable: &str) -> Vec<String> {
    std::env::var_os(variable).map_or_else(Vec::new, |path| read(path.as_ref()))
}

fn read(path: &Path) -> Vec<String> {
    let content = path.is_file().then(|| read_limited(path)).flatten();
    let content = content.unwrap_or_default();
    let text = String::from_utf8_lossy(&content);
    certificates(text.split(MARK).next().unwrap_or_default())
}
