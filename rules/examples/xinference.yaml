# An app that was written for gpt-4o, on one Xinference model.
backends:
  xinference:
    url: http://localhost:9997
    dialect: xinference
    api_key: ${XINFERENCE_API_KEY:-}
rules:
  - match: {model: [gpt-4o, gpt-4o-mini]}
    model: qwen2.5-instruct
    defaults: {max_tokens: 1024}
