# Cohere's API
model_apis:
  - api.cohere.com:443
  - api.cohere.ai:443
credentials:
  - env: CO_API_KEY
    hosts: [api.cohere.com:443, api.cohere.ai:443]
    optional: true
