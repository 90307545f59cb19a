# Claude Code: its model API, its login, and the folder that keeps the login
use: [anthropic]
network:
  allow: [claude.ai:443, platform.claude.com:443, console.anthropic.com:443]
