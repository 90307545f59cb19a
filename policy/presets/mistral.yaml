# Mistral's API
model_apis:
  - api.mistral.ai:443
  - codestral.mistral.ai:443
credentials:
  - env: MISTRAL_API_KEY
    hosts: [api.mistral.ai:443]
    optional: true
