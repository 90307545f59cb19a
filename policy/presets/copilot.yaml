# GitHub Copilot CLI: its model APIs, its login, and the folder that keeps the login
model_apis: ["*.githubcopilot.com:443"]
network:
  allow: [github.com:443, api.github.com:443]
filesystem:
  write: ["${COPILOT_HOME:-~/.copilot}/"]
  # These name programs that Copilot starts, also outside the sandbox.
  guarded:
    - ${COPILOT_HOME:-~/.copilot}/mcp-config.json
    - ${COPILOT_HOME:-~/.copilot}/lsp-config.json
    - ${COPILOT_HOME:-~/.copilot}/settings.json
    - ${COPILOT_HOME:-~/.copilot}/hooks
env:
  # It could not replace itself here.
  set: {COPILOT_AUTO_UPDATE: "false"}
credentials:
  - {env: COPILOT_GITHUB_TOKEN, hosts: &hosts ["*.githubcopilot.com:443", api.github.com:443], optional: true}
  - {env: GH_TOKEN, hosts: *hosts, optional: true}
  - {env: GITHUB_TOKEN, hosts: *hosts, optional: true}
