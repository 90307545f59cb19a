# Google's Vertex AI, in its main regions, and the refresh of a Google login
model_apis:
  - aiplatform.googleapis.com:443
  - us-central1-aiplatform.googleapis.com:443
  - us-east1-aiplatform.googleapis.com:443
  - us-east4-aiplatform.googleapis.com:443
  - us-east5-aiplatform.googleapis.com:443
  - us-west1-aiplatform.googleapis.com:443
  - europe-west1-aiplatform.googleapis.com:443
  - europe-west4-aiplatform.googleapis.com:443
  - asia-northeast1-aiplatform.googleapis.com:443
  - asia-southeast1-aiplatform.googleapis.com:443
network:
  allow: [oauth2.googleapis.com:443]
