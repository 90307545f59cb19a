# opencode: its model gateway and catalogue, and the folders that keep its logins
model_apis: [opencode.ai:443]
network:
  allow: [models.dev:443]
