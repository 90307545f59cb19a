# Codex: its model APIs, its login, and the folder that keeps the login
use: [openai]
model_apis: [chatgpt.com:443]
network:
  allow: [auth.openai.com:443]
own_sandbox: {}
filesystem:
  write: ["${CODEX_HOME:-~/.codex}/"]
  # These name programs that Codex starts, also outside the sandbox.
  read_only:
    - ${CODEX_HOME:-~/.codex}/config.toml
    - ${CODEX_HOME:-~/.codex}/hooks.json
