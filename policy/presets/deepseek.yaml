# DeepSeek's API
model_apis:
  - api.deepseek.com:443
