# Cohere's API
model_apis:
  - api.cohere.com:443
  - api.cohere.ai:443
