//! The options for Java and Node. They are added to the user's own, and replace only earlier ones.

use egressd_sandbox_launch::Variables;
use egressd_sandbox_launch::environment::Environment;

use crate::proxy_url::ProxyUrl;
use crate::sandbox::authority::NPM_VARIABLE;

pub const JAVA_OPTIONS: &str = "JAVA_TOOL_OPTIONS";
pub const NODE_OPTIONS: &str = "NODE_OPTIONS";
pub const BUNDLE: &str = "egressd-bundle.pem";
pub const JAVA_STORE: &str = "egressd-cacerts";
pub const NODE_PRELOAD: &str = "egressd-fetch-proxy.cjs";
const JAVA_PROXY_OPTIONS: [&str; 2] = ["-Dhttp.proxy", "-Dhttps.proxy"];

/// Java prints its options at each start, so the token is not among them. Nor has it an option
/// for one, or for a proxy inside TLS.
pub fn for_java(inherited: &Variables, proxy: Option<&ProxyUrl>, folder: &str) -> String {
    let mut options = without(inherited.text(JAVA_OPTIONS).unwrap_or_default(), JAVA_STORE);
    if let Some(proxy) = proxy.filter(|proxy| !proxy.is_tls) {
        let (host, port) = (proxy.target.host.as_text(), proxy.target.port);
        for start in JAVA_PROXY_OPTIONS {
            options.extend([format!("{start}Host={host}"), format!("{start}Port={port}")]);
        }
    }
    options.push(quoted(format!(
        "-Djavax.net.ssl.trustStore={folder}/{JAVA_STORE}"
    )));
    options.join(" ")
}

pub fn for_node(inherited: &Variables, folder: &str) -> String {
    let mut options = without(
        inherited.text(NODE_OPTIONS).unwrap_or_default(),
        NODE_PRELOAD,
    );
    options.push(quoted(format!("--require={folder}/{NODE_PRELOAD}")));
    options.join(" ")
}

/// For a sandbox that is started from a shell with these options: it has a proxy and CA of its own.
pub(crate) fn drop_gateway_options(environment: &mut Environment) {
    environment.retain(|name, value| {
        name != NPM_VARIABLE || !value.as_encoded_bytes().ends_with(BUNDLE.as_bytes())
    });
    for (name, file) in [(JAVA_OPTIONS, JAVA_STORE), (NODE_OPTIONS, NODE_PRELOAD)] {
        let value = environment.get(name).map(|value| value.to_string_lossy());
        if let Some(value) = value.filter(|value| value.contains(file)) {
            environment.set(name, without(&value, file).join(" "));
        }
    }
}

/// The options less the one that names `file`, and the proxy options just before that.
fn without(options: &str, file: &str) -> Vec<String> {
    let mut is_quoted = false;
    let words = options.split(|c: char| {
        is_quoted ^= c == '"';
        c == ' ' && !is_quoted
    });
    let is_proxy = |word: &String| {
        JAVA_PROXY_OPTIONS
            .iter()
            .any(|start| word.starts_with(start))
    };
    let mut kept = Vec::new();
    for word in words.filter(|word| !word.is_empty()) {
        if word.trim_end_matches('"').ends_with(file) {
            while kept.pop_if(|last| is_proxy(last)).is_some() {}
        } else {
            kept.push(word.to_owned());
        }
    }
    kept
}

fn quoted(option: String) -> String {
    match option.contains(|c: char| c.is_whitespace() || c == '\'') {
        true => format!("\"{option}\""),
        false => option,
    }
}
