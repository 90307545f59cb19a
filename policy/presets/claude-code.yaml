# Claude Code: its model API, its login, and the folder that keeps the login
use: [anthropic]
network:
  allow: [claude.ai:443, platform.claude.com:443, console.anthropic.com:443, mcp-proxy.anthropic.com:443]
  quiet:
    - downloads.claude.ai
    - http-intake.logs.us5.datadoghq.com
    - browser-intake-us5-datadoghq.com
    - {host: raw.githubusercontent.com, paths: ["/anthropics/claude-code/**"]}
env:
  # It could not replace itself here.
  set: {DISABLE_AUTOUPDATER: "1", CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL: "1"}
own_sandbox:
  key: /sandbox/enabled
  settings:
    - /etc/claude-code/managed-settings.json
    - .claude/settings.local.json
    - .claude/settings.json
    - ${CLAUDE_CONFIG_DIR:-~/.claude}/settings.json
first_files:
  - {path: "${CLAUDE_CONFIG_DIR:-~}/.claude.json", lines: ["{}"]}
filesystem:
  write: ["${CLAUDE_CONFIG_DIR:-~/.claude}/", ~/.claude.json]
  # These name programs that Claude Code starts, also outside the sandbox.
  guarded:
    - ${CLAUDE_CONFIG_DIR:-~/.claude}/settings.json
    - ${CLAUDE_CONFIG_DIR:-~/.claude}/hooks
    # All but `store`, where built-in plugins keep counters that change in every session.
    - ${CLAUDE_CONFIG_DIR:-~/.claude}/plugins/{[!s]*,s[!t]*,st[!o]*}
    - ${CLAUDE_CONFIG_DIR:-~/.claude}/local
    - ${CLAUDE_CONFIG_DIR:-~/.claude}/agents
    - ${CLAUDE_CONFIG_DIR:-~/.claude}/commands
    - ${CLAUDE_CONFIG_DIR:-~/.claude}/skills
    - ${CLAUDE_CONFIG_DIR:-~}/.claude.json
    # If it exists, it takes the place of .claude.json.
    - ${CLAUDE_CONFIG_DIR:-~/.claude}/.config.json
    # Every later session obeys it, in every project.
    - ${CLAUDE_CONFIG_DIR:-~/.claude}/CLAUDE.md
credentials:
  - env: CLAUDE_CODE_OAUTH_TOKEN
    hosts: [api.anthropic.com:443, mcp-proxy.anthropic.com:443]
    optional: true
  - login:
      name: claude-code-login
      file: ${CLAUDE_CONFIG_DIR:-~/.claude}/.credentials.json
      fields: [/claudeAiOauth/accessToken, /claudeAiOauth/refreshToken]
      token_urls:
        - https://platform.claude.com/v1/oauth/token
        - https://platform.claude.com/v1/oauth/token/revoke
        - https://console.anthropic.com/v1/oauth/token
    hosts:
      - api.anthropic.com:443
      - mcp-proxy.anthropic.com:443
      - claude.ai:443
      - platform.claude.com:443
      - console.anthropic.com:443
    optional: true
