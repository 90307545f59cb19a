# Hugging Face: the Hub and its downloads
network:
  allow: [huggingface.co:443, hf.co:443, "*.hf.co:443"]
credentials:
  - env: HF_TOKEN
    hosts: [huggingface.co:443]
    optional: true
