# Aider: the usual model APIs, and its own folder
use: [anthropic, openai, gemini, deepseek, openrouter]
filesystem:
  write: [~/.aider/]
