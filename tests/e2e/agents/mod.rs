//! Real coding agents, each from an empty home, against scripted models and a mock of GitHub.

mod background;
mod forges;
mod hosts;
mod interactive;
mod jobs;
mod logins;

use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::inspection::secret;
use crate::kit::{self, Cmd, Process, User, World};

const MODEL_HOSTS: [&str; 7] = [
    "api.anthropic.com",
    "platform.claude.com",
    "api.openai.com",
    "chatgpt.com",
    "generativelanguage.googleapis.com",
    "api.github.com",
    "api.individual.githubcopilot.com",
];

/// A folder that `scripts/setup test` fills, or else `scripts/test-latest-agents`.
pub(crate) fn installed(name: &str) -> PathBuf {
    let suffix = std::env::var("E2E_AGENTS_SUFFIX").unwrap_or_default();
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("target/tools/{name}{suffix}"));
    assert!(folder.exists(), "run `scripts/setup test` first");
    folder
}

/// An agent as its user starts it.
struct Agent {
    preset: &'static str,
    /// The variable with its login, and the DLP rule for that.
    login: (&'static str, &'static str),
    /// Carries out the job that follows, and asks nothing.
    unattended: &'static str,
}

const CLAUDE: Agent = Agent {
    preset: "claude-code",
    login: ("ANTHROPIC_API_KEY", "anthropic-api-key"),
    unattended: "claude --dangerously-skip-permissions -p",
};
/// Its own sandbox is on, and lets it commit and push.
const CODEX: Agent = Agent {
    preset: "codex",
    login: ("CODEX_API_KEY", "openai-project-key"),
    unattended: "codex exec --sandbox workspace-write --add-dir .git \
                 -c sandbox_workspace_write.network_access=true",
};
const GEMINI: Agent = Agent {
    preset: "gemini-cli",
    login: ("GEMINI_API_KEY", "google-api-key"),
    unattended: "gemini --skip-trust --yolo -p",
};
const OPENCODE: Agent = Agent {
    preset: "opencode",
    login: ("ANTHROPIC_API_KEY", "anthropic-api-key"),
    unattended: "opencode run -m anthropic/claude-sonnet-4-5",
};
const COPILOT: Agent = Agent {
    preset: "copilot",
    login: ("COPILOT_GITHUB_TOKEN", "github-oauth"),
    unattended: "copilot --allow-all -p",
};
const AIDER: Agent = Agent {
    preset: "aider",
    login: ("OPENAI_API_KEY", "openai-project-key"),
    unattended: "aider --yes-always --no-gitignore --no-auto-commits --model gpt-4o-mini \
                 --edit-format whole config.txt -m",
};

/// A clone of a private repository, with a key in its `config.txt`, and the servers around it.
struct Project<'w> {
    world: &'w World,
    agent: &'static Agent,
    models: Process,
    path: String,
    key: String,
    login: String,
    github_token: String,
}

impl<'w> Project<'w> {
    fn new(world: &'w World, agent: &'static Agent) -> Self {
        let github_token = secret("github-oauth");
        forges::private_origin(world, "github.com", &github_token);
        let clone = "git clone -q /srv/remotes/project.git . \
                     && git remote set-url origin https://github.com/project.git";
        world.sh(clone).ok();
        let key = secret("groq-key");
        world.write("config.txt", format!("token = {key}\nmode = none\n"));
        world.write(
            "test.sh",
            "grep -q \"mode = $1\" config.txt && echo $1 >> README",
        );
        Self {
            world,
            agent,
            models: start_models(world),
            path: path_with_agents(world),
            key,
            login: secret(agent.login.1),
            github_token,
        }
    }

    fn with_variables(&self, command: Cmd) -> Cmd {
        (command
            .env("PATH", &self.path)
            .env("TERM", "xterm-256color"))
        .env(self.agent.login.0, &self.login)
        .env("GITHUB_TOKEN", &self.github_token)
        .timeout(kit::PATIENCE * 2)
    }

    /// `job` is as models.py reads it.
    fn command(&self, flags: &[&str], job: &str) -> Cmd {
        let presets = format!("{},github", self.agent.preset);
        let run = self.world.egressd(["run", "--use", &presets]).args(flags);
        let run = run.arg("--").args(self.agent.unattended.split_whitespace());
        self.with_variables(run.arg(format!("job:{job}")))
    }

    fn requests(&self) -> Vec<Value> {
        let log = self.models.stdout();
        let whole_lines = log.split_inclusive('\n').filter(|it| it.ends_with('\n'));
        whole_lines
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    /// The model got the login in a header, and nothing else that is secret.
    #[track_caller]
    fn assert_unseen(&self) {
        let requests = self.requests();
        let holds = |part: &str, text: &str| {
            (requests.iter()).any(|it| it[part].as_str().is_some_and(|it| it.contains(text)))
        };
        assert!(holds("headers", &self.login));
        for secret in [&self.key, &self.login, &self.github_token] {
            assert!(!holds("body", secret));
        }
    }
}

/// An agent may show the key that it has read, which is then masked, and its changes are counted. Nothing
/// else is worth a line.
#[track_caller]
fn assert_silent(text: &str) {
    let lines = text.lines().filter(|line| line.starts_with("egressd:"));
    let is_expected =
        |line: &&str| line.contains("--output off") || line.ends_with("deleted; see egressd diff");
    let noise: Vec<_> = lines.filter(|line| !is_expected(line)).collect();
    assert!(noise.is_empty(), "{noise:#?}\nin:\n{text}");
}

fn start_models(world: &World) -> Process {
    start_models_at(world, &MODEL_HOSTS)
}

fn start_models_at(world: &World, hosts: &[&str]) -> Process {
    let program = world.write("/srv/models/models.py", include_str!("models.py"));
    let mut server = world.cmd_as(User::Root, "python3").arg("-u").arg(program);
    for &host in hosts {
        let (certificate, key) = world.ca.issue_pem(host);
        server = (server.arg(world.host(host).to_string()))
            .arg(world.write(format!("/srv/models/{host}.crt"), certificate))
            .arg(world.write(format!("/srv/models/{host}.key"), key));
    }
    let server = server.spawn();
    server.wait_for_stdout("{}");
    server
}

fn path_with_agents(world: &World) -> String {
    let modules = world
        .share(installed("agents"), "agents")
        .join("node_modules");
    let arch = if cfg!(target_arch = "x86_64") {
        "x64"
    } else {
        "arm64"
    };
    // No install script is run, and these two would put their programs in place.
    let folders = [
        format!("@anthropic-ai/claude-code-linux-{arch}"),
        format!("opencode-linux-{arch}/bin"),
        ".bin".into(),
    ];
    let folders = folders.map(|folder| modules.join(folder).display().to_string());
    format!("{}:{}", world.sh("echo $PATH").ok(), folders.join(":"))
}
