# Groq's API
model_apis:
  - api.groq.com:443
