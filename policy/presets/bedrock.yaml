# Amazon Bedrock's runtime, in its main regions
model_apis:
  - bedrock-runtime.us-east-1.amazonaws.com:443
  - bedrock-runtime.us-east-2.amazonaws.com:443
  - bedrock-runtime.us-west-2.amazonaws.com:443
  - bedrock-runtime.ca-central-1.amazonaws.com:443
  - bedrock-runtime.sa-east-1.amazonaws.com:443
  - bedrock-runtime.eu-central-1.amazonaws.com:443
  - bedrock-runtime.eu-north-1.amazonaws.com:443
  - bedrock-runtime.eu-west-1.amazonaws.com:443
  - bedrock-runtime.eu-west-2.amazonaws.com:443
  - bedrock-runtime.eu-west-3.amazonaws.com:443
  - bedrock-runtime.ap-northeast-1.amazonaws.com:443
  - bedrock-runtime.ap-northeast-2.amazonaws.com:443
  - bedrock-runtime.ap-south-1.amazonaws.com:443
  - bedrock-runtime.ap-southeast-1.amazonaws.com:443
  - bedrock-runtime.ap-southeast-2.amazonaws.com:443
