# Groq's API
model_apis:
  - api.groq.com:443
credentials:
  - env: GROQ_API_KEY
    hosts: [api.groq.com:443]
    optional: true
