# Azure OpenAI, for every tenant; allowing only your own host is narrower
model_apis:
  - "*.openai.azure.com:443"
# No credential: it would be handed to any tenant. Declare AZURE_OPENAI_API_KEY for your own host.
