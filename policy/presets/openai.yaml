# OpenAI's API
model_apis:
  - api.openai.com:443
