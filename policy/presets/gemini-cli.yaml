# Gemini CLI: its model APIs, its login, and the folder that keeps the login
use: [gemini]
model_apis: [cloudcode-pa.googleapis.com:443]
network:
  allow:
    - accounts.google.com:443
    - oauth2.googleapis.com:443
    # This host also takes uploads to anyone's storage.
    - {host: www.googleapis.com:443, methods: [GET], paths: ["/oauth2/**"]}
  quiet: [play.googleapis.com]
quiet_packages: ["@google/gemini-cli"]
filesystem:
  write: ["${GEMINI_CLI_HOME:-~}/.gemini/"]
  # These name programs that Gemini CLI starts, also outside the sandbox.
  guarded:
    - ${GEMINI_CLI_HOME:-~}/.gemini/settings.json
    - ${GEMINI_CLI_HOME:-~}/.gemini/extensions
    - ${GEMINI_CLI_HOME:-~}/.gemini/agents
    - ${GEMINI_CLI_HOME:-~}/.gemini/commands
    - ${GEMINI_CLI_HOME:-~}/.gemini/policies
    - ${GEMINI_CLI_HOME:-~}/.gemini/tmp/bin
    - ${GEMINI_CLI_HOME:-~}/.gemini/.env
credentials:
  - login:
      name: gemini-cli-login
      file: ${GEMINI_CLI_HOME:-~}/.gemini/oauth_creds.json
      fields: [/access_token, /refresh_token, /id_token]
      token_urls: [https://oauth2.googleapis.com/token, https://oauth2.googleapis.com/revoke]
      client_id: 681255809395-oo8ft2oprdrnp9e3aqf6av3hmdib135j.apps.googleusercontent.com
    hosts: [cloudcode-pa.googleapis.com:443, oauth2.googleapis.com:443, www.googleapis.com:443]
    optional: true
