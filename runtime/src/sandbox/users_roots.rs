//! The authorities that the user's tools trust beside the system's. Inside a sandbox those tools see
//! only egressd's certificates, so the proxy has to trust them in their place.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use egressd_sandbox_launch::{Mounts, Variables};

use super::authority::{BUNDLE_VARIABLES, NODE_VARIABLE, NPM_VARIABLE, read_limited};

/// Files in the home folder with lines like `KEY = PATH`.
const SETTINGS: &[(&str, &str)] = &[
    (".npmrc", "cafile"),
    (".config/pip/pip.conf", "cert"),
    (".pip/pip.conf", "cert"),
    (".gitconfig", "sslCAInfo"),
    (".config/git/config", "sslCAInfo"),
    (".curlrc", "cacert"),
    (".cargo/config.toml", "cainfo"),
];

/// In PEM. A file that the sandbox can write is not the user's word.
pub(super) fn read(variables: &Variables, mounts: &Mounts) -> Vec<u8> {
    let trusted = |path: &Path| {
        let is_open = |part: &Path| {
            part.canonicalize()
                .is_ok_and(|real| mounts.writes_through(&real))
        };
        let real = path.canonicalize().ok().filter(|real| real.is_file())?;
        (path.is_absolute() && !path.ancestors().any(is_open)).then_some(real)
    };
    let names = BUNDLE_VARIABLES
        .iter()
        .chain(&[NODE_VARIABLE, NPM_VARIABLE, "NPM_CONFIG_CAFILE"]);
    let mut named: Vec<_> = names
        .filter_map(|name| variables.get(name))
        .map(PathBuf::from)
        .collect();
    for (file, key) in SETTINGS {
        let Some(home) = variables.home() else { break };
        let content = trusted(&home.join(file)).and_then(|file| read_limited(&file));
        for line in String::from_utf8_lossy(&content.unwrap_or_default()).lines() {
            if let Some((name, value)) = line.trim().split_once(['=', ' '])
                && name
                    .trim_start_matches('-')
                    .trim()
                    .eq_ignore_ascii_case(key)
            {
                let path = value.trim_matches([' ', '\t', '=', '"', '\'']);
                named.push(
                    path.strip_prefix("~/")
                        .map_or(path.into(), |rest| home.join(rest)),
                );
            }
        }
    }
    let files: BTreeSet<_> = named.iter().filter_map(|path| trusted(path)).collect();
    let contents: Vec<_> = files.iter().filter_map(|file| read_limited(file)).collect();
    contents.join(&b'\n')
}
