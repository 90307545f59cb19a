//! Asks a forge's CLI, and then git's credential helpers, for the login that the user has stored.

use std::ffi::OsString;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use egressd_policy::{Host, LoginStore};
use egressd_sandbox_launch::Variables;

use crate::locations::Locations;
use crate::registries::Search;

/// Long enough to unlock a keyring.
const PATIENCE: Duration = Duration::from_secs(20);
/// Nothing may prompt, open a browser or look for updates.
const UNATTENDED: [(&str, &str); 5] = [
    ("GIT_TERMINAL_PROMPT", "0"),
    ("GIT_ASKPASS", ""),
    ("GCM_INTERACTIVE", "never"),
    ("GH_NO_UPDATE_NOTIFIER", "1"),
    ("GLAB_CHECK_UPDATE", "false"),
];

fn search(environment: &Variables, workspace: &Path) -> Search {
    let locations = Locations {
        repo: None,
        policy: None,
        state: None,
        environment: environment.clone(),
    };
    Search::new(Some(workspace), &locations)
}

/// PATH, less the folders in which a sandbox could put a program.
pub(super) fn trusted_path(environment: &Variables, workspace: &Path) -> Option<OsString> {
    search(environment, workspace).trusted_path()
}

/// None if there is no login, which is no mistake.
pub(super) fn find(
    store: LoginStore,
    host: &Host,
    environment: &Variables,
    workspace: &Path,
) -> Option<String> {
    let search = search(environment, workspace);
    let ask = |program, arguments: &[&str], input: &str| {
        let mut command = Command::new(search.program(program)?);
        command.args(arguments).env_clear().envs(environment.iter());
        command.envs(UNATTENDED).env("PATH", search.trusted_path()?);
        String::from_utf8(super::reading::run(&mut command, input, PATIENCE).ok()?).ok()
    };
    // These take a while to start, and glab would create its settings.
    let has_settings = |variable, folder, file| {
        let usual = || Some(environment.home()?.join(".config"));
        let base = environment.text("XDG_CONFIG_HOME").map(Into::into);
        let chosen = environment.text(variable).map(Into::into);
        let folder = chosen.or_else(|| Some(base.or_else(usual)?.join(folder)));
        folder.is_some_and(|folder| folder.join(file).is_file())
    };
    let host = &*host.as_text();
    let from_cli = match store {
        LoginStore::Gh if has_settings("GH_CONFIG_DIR", "gh", "hosts.yml") => {
            ask("gh", &["auth", "token", "--hostname", host], "")
        }
        LoginStore::Glab if has_settings("GLAB_CONFIG_DIR", "glab-cli", "config.yml") => {
            ask("glab", &["config", "get", "token", "--host", host], "")
        }
        _ => None,
    };
    let from_git = || {
        let fill = ["-c", "credential.interactive=false", "credential", "fill"];
        let answer = ask("git", &fill, &format!("protocol=https\nhost={host}\n\n"))?;
        let mut lines = answer.lines();
        lines.find_map(|line| Some(line.strip_prefix("password=")?.to_owned()))
    };
    let token = |text: String| Some(text.trim().to_owned()).filter(|token| !token.is_empty());
    (from_cli.and_then(token)).or_else(|| token(from_git()?))
}
