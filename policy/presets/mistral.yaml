# Mistral's API
model_apis:
  - api.mistral.ai:443
  - codestral.mistral.ai:443
