backends:
  space:
    url: hf://spaces/OWNER/NAME  # its token comes from HF_TOKEN
  endpoint:
    url: https://NAME.us-east-1.aws.endpoints.huggingface.cloud
    api_key: ${HF_TOKEN:-}
    wake_timeout: 15m
  router:
    url: https://router.huggingface.co/v1
    dialect: openai
    api_key: ${HF_TOKEN:-}
rules:
  - {match: {model: demo}, backend: space}
  - {match: {model: mine}, backend: endpoint}
  - {match: {model: large}, backend: router, model: "openai/gpt-oss-120b:together"}
