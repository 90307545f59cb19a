# Aider: the usual model APIs, and its own folder
use: [anthropic, openai, gemini, deepseek, openrouter]
network:
  quiet:
    - us.i.posthog.com
    - {host: raw.githubusercontent.com, paths: ["/BerriAI/litellm/**"]}
env:
  # It could not replace itself here.
  set: {AIDER_CHECK_UPDATE: "false"}
filesystem:
  write: [~/.aider/]
