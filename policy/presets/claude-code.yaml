# Claude Code: its model API, its login, and the folder that keeps the login
use: [anthropic]
network:
  allow: [claude.ai:443, platform.claude.com:443, console.anthropic.com:443]
own_sandbox:
  key: /sandbox/enabled
  settings:
    - /etc/claude-code/managed-settings.json
    - .claude/settings.local.json
    - .claude/settings.json
    - ${CLAUDE_CONFIG_DIR:-~/.claude}/settings.json
filesystem:
  write: ["${CLAUDE_CONFIG_DIR:-~/.claude}/", ~/.claude.json]
  # These name programs that Claude Code starts, also outside the sandbox.
  read_only:
    - ${CLAUDE_CONFIG_DIR:-~/.claude}/settings.json
    - ${CLAUDE_CONFIG_DIR:-~/.claude}/hooks
    - ${CLAUDE_CONFIG_DIR:-~/.claude}/plugins
    - ${CLAUDE_CONFIG_DIR:-~/.claude}/local
credentials:
  - env: CLAUDE_CODE_OAUTH_TOKEN
    hosts: [api.anthropic.com:443]
    optional: true
