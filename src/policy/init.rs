//! `egressd policy init`: a first policy for the project in the current folder.
//!
//! What it writes is trusted, so the project's files only choose among built-in presets. No text
//! of theirs becomes a rule.

use std::fmt::Write as _;
use std::fs::{self, File};
use std::io::{ErrorKind, Read, Write};
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context as _, Result, bail};
use clap::Args;

use crate::context::Context;
use crate::terminal;
use egressd_runtime::locations::PROJECT_POLICY;
use egressd_runtime::registries::Search;
use egressd_runtime::trust;

const MAX_GIT_CONFIG_BYTES: u64 = 1 << 20;

const BY_FILE: &[(&str, &[&str])] = &[
    ("npm", &["package.json"]),
    (
        "pip",
        &["pyproject.toml", "requirements.txt", "setup.py", "Pipfile"],
    ),
    ("cargo", &["Cargo.toml"]),
    ("go", &["go.mod"]),
    ("uv", &["uv.lock"]),
    ("maven", &["pom.xml"]),
    ("gradle", &["build.gradle", "build.gradle.kts", "gradlew"]),
    ("ruby", &["Gemfile"]),
];
const BY_REMOTE: &[(&str, &str)] = &[
    ("github", "github.com"),
    ("gitlab", "gitlab.com"),
    ("bitbucket", "bitbucket.org"),
];
const BY_PROGRAM: &[(&str, &str)] = &[
    ("claude-code", "claude"),
    ("codex", "codex"),
    ("gemini-cli", "gemini"),
    ("copilot", "copilot"),
    ("opencode", "opencode"),
    ("aider", "aider"),
];
const BY_VARIABLE: &[(&str, &str)] = &[
    ("anthropic", "ANTHROPIC_API_KEY"),
    ("openai", "OPENAI_API_KEY"),
    ("gemini", "GEMINI_API_KEY"),
    ("mistral", "MISTRAL_API_KEY"),
    ("groq", "GROQ_API_KEY"),
    ("deepseek", "DEEPSEEK_API_KEY"),
    ("xai", "XAI_API_KEY"),
    ("openrouter", "OPENROUTER_API_KEY"),
    ("huggingface", "HF_TOKEN"),
];
const OTHER_TOOLS_FILES: &[&str] = &[".srt-settings.json", "agentvault.yaml"];

const REST: &str = r#"
network:
  allow:                        # nothing else can be reached
    # - example.com             # exactly this name, on ports 80 and 443
    # - "*.example.org"         # every name below it
    # - db.example.com:5432     # another port
  deny:                         # wins over every allow and preset
    # - uploads.example.org

# `egressd policy check` tries these.
tests:
  - {target: "https://unlisted.example", expect: deny}
"#;

#[derive(Args)]
pub(crate) struct Flags {
    /// Print the policy instead of writing and trusting it
    #[arg(long)]
    print: bool,
}

pub(super) fn main(flags: &Flags, context: &Context) -> Result<ExitCode> {
    let presets = choose_presets(context);
    let policy = render(&presets);
    if flags.print {
        std::io::stdout().write_all(policy.as_bytes())?;
        return Ok(ExitCode::SUCCESS);
    }
    let file = context
        .policy
        .as_deref()
        .unwrap_or(Path::new(PROJECT_POLICY));
    context.create_state_dir()?;
    let name = file.display();
    match File::create_new(file).and_then(|mut new| new.write_all(policy.as_bytes())) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            bail!(
                "{name} exists, and is left as it is; `egressd policy init --print` shows a new one"
            )
        }
        written => written.with_context(|| format!("cannot write {name}"))?,
    }
    trust::grant(context, file, policy.as_bytes())?;
    let names: Vec<_> = presets.iter().map(|&(name, _)| name).collect();
    let uses = names.join(", ");
    terminal::notice(format_args!("wrote and trusted {name}, which uses {uses}"));
    for other in OTHER_TOOLS_FILES
        .iter()
        .filter(|other| Path::new(other).is_file())
    {
        terminal::notice(format_args!(
            "`egressd policy import {other}` converts the policy that is already here"
        ));
    }
    Ok(ExitCode::SUCCESS)
}

/// Each preset, with the reason for it.
fn choose_presets(context: &Context) -> Vec<(&'static str, String)> {
    let (search, remotes) = (Search::new(None, context), remote_hosts());
    let by_file = BY_FILE.iter().filter_map(|&(preset, files)| {
        let file = files.iter().find(|file| Path::new(file).exists())?;
        Some((preset, format!("there is a {file}")))
    });
    let by_remote = BY_REMOTE
        .iter()
        .filter(|(_, host)| remotes.iter().any(|remote| remote == host));
    let by_program = BY_PROGRAM
        .iter()
        .filter(|(_, program)| search.program(program).is_some());
    let by_variable = BY_VARIABLE
        .iter()
        .filter(|(_, name)| context.environment.get(name).is_some());
    by_file
        .chain(by_remote.map(|&(preset, host)| (preset, format!("a git remote is on {host}"))))
        .chain(by_program.map(|&(preset, program)| (preset, format!("{program} is installed"))))
        .chain(by_variable.map(|&(preset, name)| (preset, format!("{name} is set"))))
        .chain([(
            "private-home",
            "hides your other projects and documents".into(),
        )])
        .collect()
}

/// Reads the configuration itself: running git would let the repository run programs.
fn remote_hosts() -> Vec<String> {
    let read = |path: &Path| {
        let mut text = String::new();
        if path.is_file() {
            let _ = File::open(path)
                .and_then(|file| file.take(MAX_GIT_CONFIG_BYTES).read_to_string(&mut text));
        }
        text
    };
    let here = fs::canonicalize(".").unwrap_or_default();
    let Some(top) = here.ancestors().find(|folder| folder.join(".git").exists()) else {
        return Vec::new();
    };
    let link = read(&top.join(".git"));
    let own = top.join(link.strip_prefix("gitdir:").map_or(".git", str::trim));
    let shared = own.join(read(&own.join("commondir")).trim());
    let config = read(&shared.join("config"));
    let urls = config
        .lines()
        .filter_map(|line| line.split_once('='))
        .filter(|(key, _)| key.trim() == "url");
    let host = |url: &str| {
        let authority = url
            .split_once("://")
            .map_or(url, |(_, rest)| rest)
            .split('/')
            .next()?;
        Some(
            authority
                .rsplit('@')
                .next()?
                .split(':')
                .next()?
                .trim()
                .to_lowercase(),
        )
    };
    urls.filter_map(|(_, url)| host(url)).collect()
}

fn render(presets: &[(&str, String)]) -> String {
    let mut policy = String::from(
        "# What `egressd run` allows in this project. After a change, run `egressd policy trust`.\n\
         version: 1\n\n\
         use:                            # `egressd policy presets` lists them all\n",
    );
    for (name, reason) in presets {
        let _ = writeln!(policy, "  - {name:<28}# {reason}");
    }
    policy + REST
}
