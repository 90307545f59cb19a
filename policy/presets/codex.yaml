# Codex: its model APIs, its login, and the folder that keeps the login
use: [openai]
model_apis: [chatgpt.com:443]
network:
  allow: [auth.openai.com:443]
