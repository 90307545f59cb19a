# OpenRouter's API
model_apis:
  - openrouter.ai:443
