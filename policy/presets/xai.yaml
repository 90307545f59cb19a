# xAI's API
model_apis:
  - api.x.ai:443
