# xAI's API
model_apis:
  - api.x.ai:443
credentials:
  - env: XAI_API_KEY
    hosts: [api.x.ai:443]
    optional: true
