# Azure OpenAI and Foundry, for every tenant; allowing only your own host is narrower
model_apis:
  - "*.openai.azure.com:443"
  - "*.services.ai.azure.com:443"
  - "*.cognitiveservices.azure.com:443"
  - "*.api.cognitive.microsoft.com:443"
# No credential: it would be handed to any tenant. Declare AZURE_OPENAI_API_KEY for your own host.
