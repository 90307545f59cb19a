# Anthropic's API
model_apis:
  - api.anthropic.com:443
credentials:
  - env: ANTHROPIC_API_KEY
    hosts: [api.anthropic.com:443]
    optional: true
