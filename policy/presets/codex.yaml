# Codex: its model APIs, its login, and the folder that keeps the login
use: [openai]
model_apis: [chatgpt.com:443]
network:
  allow: [auth.openai.com:443]
  quiet:
    - ab.chatgpt.com
    - persistent.oaistatic.com
    - {host: github.com, paths: ["/openai/plugins.git/**"]}
    - {host: api.github.com, paths: [/repos/openai/plugins, /repos/openai/codex/releases/latest]}
    - {host: raw.githubusercontent.com, paths: [/openai/codex/main/announcement_tip.toml]}
credentials:
  - env: CODEX_API_KEY
    hosts: [api.openai.com:443]
    optional: true
  # Codex fetches its list of models there with a key too. A ChatGPT login must still pass.
  - {env: CODEX_API_KEY, hosts: [chatgpt.com:443], allow_others: true, optional: true}
  - {env: OPENAI_API_KEY, hosts: [chatgpt.com:443], allow_others: true, optional: true}
  - login:
      name: codex-login
      file: ${CODEX_HOME:-~/.codex}/auth.json
      fields: [/tokens/access_token, /tokens/refresh_token, /tokens/id_token, /OPENAI_API_KEY]
      token_urls: [https://auth.openai.com/oauth/token, https://auth.openai.com/oauth/revoke]
    hosts: [chatgpt.com:443, api.openai.com:443, auth.openai.com:443]
    optional: true
own_sandbox: {}
filesystem:
  write: ["${CODEX_HOME:-~/.codex}/"]
  # These name programs that Codex starts, also outside the sandbox.
  guarded:
    - ${CODEX_HOME:-~/.codex}/config.toml
    - ${CODEX_HOME:-~/.codex}/hooks.json
    - ${CODEX_HOME:-~/.codex}/rules
    - ${CODEX_HOME:-~/.codex}/.env
