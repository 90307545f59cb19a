# Anthropic's API
model_apis:
  - api.anthropic.com:443
