//! The logins that agents keep in their own folders. They are hidden, except from an agent whose
//! folder a `write` rule names, as its preset does: it must read, refresh and create its login.

use std::path::Path;

use super::builder::Builder;
use super::resolve::Resolved;
use super::targets::{List, Target};
use crate::Mount;

/// The places where an agent's folder may be, and the names in it that hold tokens.
const LOGINS: &[(&[&str], &[&str])] = &[
    (
        &[
            "~/.claude",
            "$CLAUDE_CONFIG_DIR",
            "$CLAUDE_SECURESTORAGE_CONFIG_DIR",
        ],
        &[".credentials.json", "backups"],
    ),
    (
        &["~/.codex", "$CODEX_HOME"],
        &["auth.json", ".credentials.json", ".env"],
    ),
    (
        &["~/.gemini", "$GEMINI_CLI_HOME/.gemini"],
        &[
            "oauth_creds.json",
            "gemini-credentials.json",
            "mcp-oauth-tokens.json",
            "a2a-oauth-tokens.json",
            ".env",
        ],
    ),
    (
        &["~/.local/share/opencode"],
        &["auth.json", "mcp-auth.json"],
    ),
    (&["~/.aider"], &["oauth-keys.env"]),
    (&["~/.copilot", "$COPILOT_HOME"], &["config.json"]),
    (&["~/.config/github-copilot"], &["apps.json", "hosts.json"]),
    (
        &["~/.qwen"],
        &["oauth_creds.json", "mcp-oauth-tokens.json", ".env"],
    ),
    (&["~/.config/cursor"], &["auth.json"]),
    (&["~/.local/share/amp"], &["secrets.json", "accounts"]),
    (&["~/.config/goose"], &["secrets.yaml"]),
    (&["~/.local/share/crush"], &["crush.json"]),
    (&["~/.continue"], &[".env"]),
    (&["~/.cline"], &["data"]),
    (&["~/.grok", "~/.hermes"], &["auth.json"]),
    (&["~/.pi/agent", "$PI_CODING_AGENT_DIR"], &["auth.json"]),
];

/// These hold tokens too, but their programs do not start on an empty file.
const JSON_FILES: &[&str] = &[
    "~/.claude.json",
    "$CLAUDE_CONFIG_DIR/.claude.json",
    "~/.composer/auth.json",
    "~/.config/composer/auth.json",
    "$COMPOSER_HOME/auth.json",
];
/// Claude Code's copy of the first of those.
const CLAUDE_BACKUP: &str = "~/.claude.json.backup";

fn is_granted(path: &Path, targets: &[Target]) -> bool {
    (targets.iter())
        .any(|target| target.list == List::Write && !target.by_wildcard && target.path.real == path)
}

impl Builder<'_> {
    /// The logins to hide.
    pub(super) fn logins(&self, targets: &[Target]) -> Vec<Resolved> {
        let mut logins = self.built_in_paths(&[CLAUDE_BACKUP]);
        for (folders, names) in LOGINS {
            for folder in self.built_in_paths(folders) {
                if !is_granted(&folder.real, targets) {
                    logins.extend(names.iter().map(|name| folder.join(name)));
                }
            }
        }
        logins.retain(|path| {
            !self.is_exposed(path)
                && !is_granted(&path.real, targets)
                && !path.real.starts_with("/dev")
        });
        logins
    }

    /// Shows an empty object in place of each of [`JSON_FILES`].
    pub(super) fn blank_json_logins(&mut self, targets: &[Target]) {
        for path in self.built_in_paths(JSON_FILES) {
            let own_folder =
                (path.real.parent()).filter(|&folder| Some(folder) != self.around.home);
            let mounts = &self.layout.mounts;
            if is_granted(&path.real, targets)
                || own_folder.is_some_and(|folder| is_granted(folder, targets))
                || mounts.conceals(&path.real)
            {
                continue;
            }
            self.pin_links(&path);
            let mount = match path.real.is_file() {
                true => Mount::File(b"{}\n".into()),
                false => Mount::Hide,
            };
            self.layout.mounts.set(&path.real, mount);
        }
    }
}
