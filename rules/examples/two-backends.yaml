# Each request goes to the backend that lists its model, unless a rule names one.
backends:
  gpu:
    url: [http://gpu-1:8000, http://gpu-2:8000]
    dialect: vllm
  laptop:
    url: http://localhost:8080
    max_concurrency: 1
rules:
  - match: {model: "draft*"}
    backend: laptop
  - match: {header: {x-app: chat-ui}}
    sampling: varied  # so that Regenerate gives another answer
journal:
  max_age: 7d
