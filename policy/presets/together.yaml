# Together AI's API
model_apis:
  - api.together.xyz:443
  - api.together.ai:443
