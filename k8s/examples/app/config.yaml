backends:
  model:
    url: http://vllm:8000
limits: {memory: 340MB, request_body: 32MB, answer: 64MB}  # within the container's 512Mi
