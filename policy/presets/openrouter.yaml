# OpenRouter's API
model_apis:
  - openrouter.ai:443
credentials:
  - env: OPENROUTER_API_KEY
    hosts: [openrouter.ai:443]
    optional: true
