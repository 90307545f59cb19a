//! The built-in file rules. docs/sandbox.md and docs/guarded.md list them too.

/// A rule in one of these folders also holds where the variable has moved the folder.
pub(super) const XDG_FOLDERS: [(&str, &str); 4] = [
    ("~/.config/", "XDG_CONFIG_HOME"),
    ("~/.local/share/", "XDG_DATA_HOME"),
    ("~/.local/state/", "XDG_STATE_HOME"),
    ("~/.cache/", "XDG_CACHE_HOME"),
];

/// Credential stores. Those of agents are in `logins`.
pub(super) const HIDDEN: &[&str] = &[
    "~/.ssh",
    "~/.gnupg",
    "~/.aws",
    "~/.azure",
    "~/.kube",
    "~/.docker",
    "~/.oci",
    "~/.netrc",
    "~/.git-credentials",
    "~/.pgpass",
    "~/.my.cnf",
    "~/.pypirc",
    "~/.vault-token",
    "~/.password-store",
    "~/.cargo/credentials",
    "~/.cargo/credentials.toml",
    "~/.gem/credentials",
    "~/.terraform.d/credentials.tfrc.json",
    "~/.cache/huggingface/token",
    "~/.cache/huggingface/stored_tokens",
    "~/.config/gcloud",
    "~/.config/gh/hosts.yml",
    "~/.config/glab-cli",
    "~/.config/git/credentials",
    "~/.config/containers/auth.json",
    "~/.config/rclone",
    "~/.config/sops",
    "~/.config/op",
    "~/.config/google-chrome",
    "~/.config/chromium",
    "~/.mozilla",
    "~/.local/share/keyrings",
    "~/.local/state/egressd",
    "~/.Xauthority",
    "~/.bash_history",
    "~/.zsh_history",
    "~/.authinfo",
    "~/.boto",
    "~/.s3cfg",
    "~/.mylogin.cnf",
    "~/.databrickscfg",
    "~/.snowflake",
    "~/.sentryclirc",
    "~/.fly/config.yml",
    "~/.netlify/config.json",
    "~/.wrangler/config",
    "~/.cloudflared",
    "~/.railway/config.json",
    "~/.supabase/access-token",
    "~/.pulumi/credentials.json",
    "~/.kaggle",
    "~/.huggingface/token",
    "~/.config/.wrangler/config",
    "~/.config/netlify/config.json",
    "~/.config/doctl",
    "~/.config/hcloud",
    "~/.config/stripe",
    "~/.config/hub",
    "~/.config/helm/registry",
    "~/.config/pypoetry/auth.toml",
    "~/.config/configstore/firebase-tools.json",
    "~/.config/gopass",
    "~/.config/BraveSoftware",
    "~/.config/microsoft-edge",
    "~/.local/share/com.vercel.cli",
    "~/.local/share/gem/credentials",
    "~/.local/share/uv/credentials",
    "~/.local/share/python_keyring",
    "~/.local/share/kwalletd",
    "~/.local/share/gopass",
    "~/.local/share/fish/fish_history",
    "~/.psql_history",
    "~/.mysql_history",
    "$GNUPGHOME",
    "$DOCKER_CONFIG",
    "$CLOUDSDK_CONFIG",
    "$AWS_SHARED_CREDENTIALS_FILE",
    "$GOOGLE_APPLICATION_CREDENTIALS",
    "$CARGO_HOME/credentials.toml",
    "$CARGO_HOME/credentials",
    "$AZURE_CONFIG_DIR",
    "$AWS_WEB_IDENTITY_TOKEN_FILE",
    "$GH_CONFIG_DIR/hosts.yml",
    "$GLAB_CONFIG_DIR",
    "$HF_HOME/token",
    "$HF_HOME/stored_tokens",
    "$HF_TOKEN_PATH",
    "$NETRC",
    "$PGPASSFILE",
    "$PASSWORD_STORE_DIR",
    "$RCLONE_CONFIG",
    "$REGISTRY_AUTH_FILE",
    "$SOPS_AGE_KEY_FILE",
    "$PULUMI_HOME/credentials.json",
    "/etc/shadow",
    "/etc/shadow-",
    "/etc/gshadow",
    "/etc/gshadow-",
    "/etc/ssl/private",
    "/etc/ssh/ssh_host_rsa_key",
    "/etc/ssh/ssh_host_ecdsa_key",
    "/etc/ssh/ssh_host_ed25519_key",
];

/// Files that make the host run code later without anyone meaning to, where they are writable.
pub(super) const GUARDED: &[&str] = &[
    ".mcp.json",
    ".claude/settings.json",
    ".claude/settings.local.json",
    ".claude/hooks",
    // Their front matter can name hooks, and allow commands.
    ".claude/skills",
    ".claude/agents",
    ".claude/commands",
    ".codex/config.toml",
    ".codex/hooks.json",
    ".github/hooks",
    ".github/copilot/settings.json",
    ".github/copilot/settings.local.json",
    "opencode.json",
    "opencode.jsonc",
    ".opencode/opencode.json",
    ".opencode/opencode.jsonc",
    ".opencode/package.json",
    ".opencode/plugin",
    ".opencode/plugins",
    ".opencode/tool",
    ".opencode/tools",
    ".aider.conf.yml",
    ".cursor/mcp.json",
    ".cursor/hooks.json",
    ".gemini/settings.json",
    ".vscode/settings.json",
    ".vscode/tasks.json",
    ".vscode/launch.json",
    ".vscode/mcp.json",
    ".devcontainer/devcontainer.json",
    ".envrc",
    ".husky",
    ".githooks",
    ".pre-commit-config.yaml",
    "lefthook.yml",
    // With it, git takes the workspace itself for a repository, and obeys the `config` beside it.
    "HEAD",
    "~/.profile",
    "~/.bashrc",
    "~/.bash_profile",
    "~/.bash_login",
    "~/.zshrc",
    "~/.zshenv",
    "~/.zprofile",
    "~/.gitconfig",
    "~/.ssh",
    "~/.aider.conf.yml",
    "~/.config/git",
    "~/.config/fish",
    "~/.config/systemd",
    "~/.config/autostart",
    "~/.config/egressd",
];

/// Shown although its folder is hidden, so that ssh knows its hosts.
pub(super) const KNOWN_HOSTS: &str = "~/.ssh/known_hosts";
/// With an agent, ssh needs these to choose a key, and git to sign with one.
pub(super) const WITH_SSH_AGENT: &[&str] =
    &["~/.ssh/config", "~/.ssh/*.pub", "~/.ssh/allowed_signers"];
/// It holds both the choice of a mirror and the tokens for it, so only the tokens are taken out.
pub(super) const NPM_CONFIG: &str = "~/.npmrc";

/// Readable even under a `read` list: no program starts without them.
pub(super) const SYSTEM: &[&str] = &[
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib32",
    "/lib64",
    "/etc",
    "/sys",
    "/nix/store",
];
/// The parts of the host's /run that NixOS keeps its programs behind.
pub(super) const KEPT_IN_RUN: &[&str] = &["/run/current-system", "/run/opengl-driver"];

/// npm's configuration without its credentials, if it has any.
pub(super) fn without_npm_credentials(content: &[u8]) -> Option<Vec<u8>> {
    let is_credential = |line: &&[u8]| {
        let key = line
            .split(|&byte| byte == b'=')
            .next()
            .unwrap_or_default()
            .trim_ascii();
        [&b"_authToken"[..], b"_auth", b"_password"]
            .iter()
            .any(|ending| key.ends_with(ending))
    };
    let lines = || content.split_inclusive(|&byte| byte == b'\n');
    let kept = || {
        lines()
            .filter(|line| !is_credential(line))
            .flatten()
            .copied()
            .collect()
    };
    lines().any(|line| is_credential(&line)).then(kept)
}
