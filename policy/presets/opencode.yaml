# opencode: its model gateway and catalogue, the usual model APIs, and the folders that keep its logins
use: [anthropic, openai, gemini, openrouter]
model_apis: [opencode.ai:443]
network:
  allow: [models.opencode.ai:443, models.dev:443]
quiet_packages: ["@opencode-ai/plugin"]
env:
  # It could not replace itself here.
  set: {OPENCODE_DISABLE_AUTOUPDATE: "1"}
# No change to that folder may reach the host, since opencode loads plugins from it.
first_files:
  - path: ${XDG_CONFIG_HOME:-~/.config}/opencode/.gitignore
    lines: [node_modules, package.json, package-lock.json, bun.lock, .gitignore]
filesystem:
  write:
    - ${XDG_DATA_HOME:-~/.local/share}/opencode/
    - ${XDG_STATE_HOME:-~/.local/state}/opencode/
  # opencode keeps programs here that it starts, also outside the sandbox.
  guarded: ["${XDG_DATA_HOME:-~/.local/share}/opencode/bin"]
credentials:
  - env: OPENCODE_API_KEY
    hosts: [opencode.ai:443]
    optional: true
