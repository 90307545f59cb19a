# Together AI's API
model_apis:
  - api.together.xyz:443
  - api.together.ai:443
credentials:
  - env: TOGETHER_API_KEY
    hosts: [api.together.xyz:443, api.together.ai:443]
    optional: true
