# OpenAI's API
model_apis:
  - api.openai.com:443
credentials:
  - env: OPENAI_API_KEY
    hosts: [api.openai.com:443]
    optional: true
