# DeepSeek's API
model_apis:
  - api.deepseek.com:443
credentials:
  - env: DEEPSEEK_API_KEY
    hosts: [api.deepseek.com:443]
    optional: true
