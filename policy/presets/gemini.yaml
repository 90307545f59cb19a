# Google's Gemini API
model_apis:
  - generativelanguage.googleapis.com:443
