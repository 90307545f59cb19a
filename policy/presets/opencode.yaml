# opencode: its model gateway and catalogue, and the folders that keep its logins
model_apis: [opencode.ai:443]
network:
  allow: [models.dev:443]
filesystem:
  write:
    - ${XDG_DATA_HOME:-~/.local/share}/opencode/
    - ${XDG_STATE_HOME:-~/.local/state}/opencode/
  # opencode keeps programs here that it starts, also outside the sandbox.
  read_only: ["${XDG_DATA_HOME:-~/.local/share}/opencode/bin"]
credentials:
  - env: OPENCODE_API_KEY
    hosts: [opencode.ai:443]
    optional: true
