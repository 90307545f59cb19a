# Azure OpenAI, for every tenant; allowing only your own host is narrower
model_apis:
  - "*.openai.azure.com:443"
