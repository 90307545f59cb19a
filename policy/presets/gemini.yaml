# Google's Gemini API
model_apis:
  - generativelanguage.googleapis.com:443
credentials:
  - env: GEMINI_API_KEY
    hosts: [generativelanguage.googleapis.com:443]
    query: key
    optional: true
  - env: GOOGLE_API_KEY
    hosts: [generativelanguage.googleapis.com:443]
    query: key
    optional: true
