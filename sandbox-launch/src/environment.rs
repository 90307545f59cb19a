//! The command's environment: which of the caller's variables it gets, and which are added.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};

use crate::PROXY_ADDRESS;

/// A name with one of these between its underscores holds a secret.
const SECRET_WORDS: &[&str] = &[
    "KEY", "PASS", "PWD", "PAT", "AUTH", "COOKIE", "DSN", "JWT", "CREDS",
];
/// So does one in which a word ends like this, as PGPASSWORD and npm's _authToken do.
const SECRET_ENDINGS: &[&str] = &[
    "TOKEN",
    "SECRET",
    "SECRETS",
    "PASSWORD",
    "PASSWD",
    "PASSPHRASE",
    "APIKEY",
    "ACCESSKEY",
    "SECRETKEY",
    "PRIVATEKEY",
    "CREDENTIAL",
    "CREDENTIALS",
    "AUTHORIZATION",
];
/// Names that only look like it. Git does not start if one of its numbered keys is missing.
const NOT_SECRET: &[&str] = &[
    "PWD",
    "GIT_CONFIG_KEY_*",
    "*_FILE",
    "*_PATH",
    "*_DIR",
    "*_SOCK",
    "*PUBLIC_KEY",
    "*PUBLISHABLE_KEY",
];
const LOADER: &[&str] = &["LD_*", "GCONV_PATH", "BASH_ENV"];
/// These point at something that is not there inside.
const HOST_ONLY: &[&str] = &[
    "SSH_AUTH_SOCK",
    "SSH_AGENT_PID",
    "SSH_TTY",
    "GPG_AGENT_INFO",
    "GPG_TTY",
    "DBUS_*",
    "DISPLAY",
    "WAYLAND_DISPLAY",
    "XAUTHORITY",
    "TMUX",
    "TMUX_PANE",
    "STY",
    "EGRESSD_*",
    "*HTTP_PROXY",
    "*HTTPS_PROXY",
    "FTP_PROXY",
    "ALL_PROXY",
    "NO_PROXY",
    "NPM_CONFIG_PROXY",
];
const PROXY_VARIABLES: [&str; 3] = ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"];

/// Why the command does not get a variable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Reason {
    Secret,
    Loader,
    HostOnly,
    Denied,
}

/// A variable that was held back.
#[non_exhaustive]
pub struct Withheld {
    pub name: String,
    pub value: OsString,
    pub reason: Reason,
}

/// Changes to the defaults, by name. In each list, `*` stands for any text.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Selection {
    /// Pass, although they would be withheld.
    pub allow: Vec<String>,
    /// Withheld, whatever allows them.
    pub deny: Vec<String>,
    /// If there is a list, what is neither on it nor allowed is withheld.
    pub only: Option<Vec<String>>,
    /// If there is a list, what is not on it is withheld, whatever allows it.
    pub ceiling: Option<Vec<String>>,
}

impl Selection {
    /// Why a caller may not hand the command a variable of this name, if it may not. A secret
    /// that is given on purpose passes.
    pub fn objection(&self, name: &str) -> Option<Reason> {
        let upper = name.to_ascii_uppercase();
        if matches_any(&self.deny, name) {
            Some(Reason::Denied)
        } else if PROXY_VARIABLES.contains(&upper.as_str()) || upper == "NO_PROXY" {
            Some(Reason::HostOnly)
        } else if matches_any(&self.allow, name) {
            None
        } else if matches_any(LOADER, name) {
            Some(Reason::Loader)
        } else {
            matches_any(HOST_ONLY, &upper).then_some(Reason::HostOnly)
        }
    }
}

/// An environment under construction. It has no `Debug`, since it holds secrets.
#[derive(Default)]
pub struct Environment {
    variables: BTreeMap<OsString, OsString>,
    withheld: Vec<Withheld>,
}

impl Environment {
    /// Takes `variables`, less those that are withheld. `holds_secret` judges the values of those
    /// whose names give nothing away.
    pub fn inherit(
        variables: impl IntoIterator<Item = (OsString, OsString)>,
        Selection {
            allow,
            deny,
            only,
            ceiling,
        }: &Selection,
        holds_secret: impl Fn(&OsStr) -> bool,
    ) -> Self {
        let mut environment = Self::default();
        for (key, value) in variables {
            let name = key.to_string_lossy().into_owned();
            let upper = name.to_ascii_uppercase();
            let is_denied = matches_any(deny, &name)
                || ceiling.as_ref().is_some_and(|all| !matches_any(all, &name));
            let reason = if !is_denied && matches_any(allow, &name) {
                None
            } else if is_secret_name(&name) || holds_secret(&value) {
                Some(Reason::Secret)
            } else if is_denied || only.as_ref().is_some_and(|only| !matches_any(only, &name)) {
                Some(Reason::Denied)
            } else if matches_any(LOADER, &name) {
                Some(Reason::Loader)
            } else {
                matches_any(HOST_ONLY, &upper).then_some(Reason::HostOnly)
            };
            match reason {
                Some(reason) => environment.withheld.push(Withheld {
                    name,
                    value,
                    reason,
                }),
                None => environment.set(key, value),
            }
        }
        environment.close_up_git_settings();
        environment
    }

    /// Git does not start if half of a numbered setting is missing, so the other half goes too, and
    /// the settings after it move up.
    fn close_up_git_settings(&mut self) {
        const HALVES: [&str; 2] = ["GIT_CONFIG_KEY_", "GIT_CONFIG_VALUE_"];
        let is_half = |held: &Withheld| HALVES.iter().any(|half| held.name.starts_with(half));
        let count = self
            .get("GIT_CONFIG_COUNT")
            .and_then(|count| count.to_str()?.parse::<usize>().ok());
        let Some(count) = count.filter(|_| self.withheld.iter().any(is_half)) else {
            return;
        };
        let mut kept = 0;
        for number in 0..count.min(self.variables.len() + self.withheld.len()) {
            let take = |half| {
                self.variables
                    .remove(OsStr::new(&format!("{half}{number}")))
            };
            if let [Some(key), Some(value)] = HALVES.map(take) {
                self.set(format!("{}{kept}", HALVES[0]), key);
                self.set(format!("{}{kept}", HALVES[1]), value);
                kept += 1;
            }
        }
        self.set("GIT_CONFIG_COUNT", kept.to_string());
    }

    /// Adds to the hosts that programs reach without the proxy.
    pub fn bypass_proxy_for(&mut self, hosts: &[String]) {
        for name in ["NO_PROXY", "no_proxy"] {
            if let Some(list) = self.variables.get_mut(OsStr::new(name)) {
                hosts.iter().for_each(|host| list.push(format!(",{host}")));
            }
        }
    }

    pub fn set(&mut self, name: impl Into<OsString>, value: impl Into<OsString>) {
        self.variables.insert(name.into(), value.into());
    }

    pub fn get(&self, name: &str) -> Option<&OsStr> {
        self.variables
            .get(OsStr::new(name))
            .map(OsString::as_os_str)
    }

    pub fn retain(&mut self, keeps: impl Fn(&OsStr, &OsStr) -> bool) {
        self.variables.retain(|name, value| keeps(name, value));
    }

    /// Points programs at the sandbox's proxy, for everything but the sandbox's own servers.
    pub fn use_proxy(&mut self) {
        let address = format!("http://{PROXY_ADDRESS}");
        let proxies = PROXY_VARIABLES.map(|name| (name, address.as_str()));
        for (name, value) in proxies
            .into_iter()
            .chain([("NO_PROXY", "localhost,127.0.0.1,::1,0.0.0.0")])
        {
            self.set(name, value);
            self.set(name.to_ascii_lowercase(), value);
        }
    }

    pub fn withheld(&self) -> &[Withheld] {
        &self.withheld
    }

    /// The variables, for [`Command::new`](crate::Command::new).
    pub fn to_vec(&self) -> Vec<(OsString, OsString)> {
        self.variables.clone().into_iter().collect()
    }
}

/// Whether a variable of this name usually holds a secret.
pub fn is_secret_name(name: &str) -> bool {
    let name = name.to_ascii_uppercase();
    let is_secret_word = |word: &str| {
        let word = word.trim_end_matches(|c: char| c.is_ascii_digit());
        SECRET_WORDS.contains(&word) || SECRET_ENDINGS.iter().any(|ending| word.ends_with(ending))
    };
    name.split(|c: char| !c.is_ascii_alphanumeric())
        .any(is_secret_word)
        && !matches_any(NOT_SECRET, &name)
}

/// In each pattern, `*` stands for any text.
pub fn matches_any(patterns: &[impl AsRef<str>], name: &str) -> bool {
    patterns
        .iter()
        .any(|pattern| matches(pattern.as_ref(), name))
}

fn matches(pattern: &str, name: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('*') else {
        return pattern == name;
    };
    let (middle, end) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = name
        .strip_prefix(start)
        .and_then(|name| name.strip_suffix(end));
    let after = |text: &'_ str, part| text.find(part).map(|at| at + str::len(part));
    between.is_some_and(|text| {
        middle
            .split('*')
            .try_fold(0, |at, part| Some(at + after(&text[at..], part)?))
            .is_some()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_judged_by_whole_words() {
        for name in [
            "GITHUB_TOKEN",
            "PGPASSWORD",
            "MYSQL_PWD",
            "npm_config__authToken",
            "API_KEY2",
            "db.pass",
        ] {
            assert!(is_secret_name(name), "{name}");
        }
        for name in [
            "PWD",
            "OLDPWD",
            "PATH",
            "GIT_AUTHOR_NAME",
            "GIT_CONFIG_KEY_0",
            "KEYTIMEOUT",
            "GIT_ASKPASS",
            "TOKENIZERS_PARALLELISM",
            "MAX_THINKING_TOKENS",
            "PASSWORD_STORE_DIR",
            "SSH_AUTH_SOCK",
        ] {
            assert!(!is_secret_name(name), "{name}");
        }
    }

    #[test]
    fn a_star_stands_for_any_text() {
        for (pattern, name) in [
            ("A*", "A"),
            ("*", ""),
            ("*_B_*", "A_B_C"),
            ("A*B*C*D", "AxBxCxD"),
        ] {
            assert!(matches(pattern, name), "{pattern}");
        }
        for (pattern, name) in [
            ("A", "AB"),
            ("AB*BA", "ABA"),
            ("A*C*B*D", "AxBxCxD"),
            ("a*", "A"),
        ] {
            assert!(!matches(pattern, name), "{pattern}");
        }
    }
}
