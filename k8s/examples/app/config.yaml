backends:
  model:
    url: http://vllm:8000
limits: {bodies_in_flight: 64MB, request_body: 32MB, answer: 64MB}  # within the container's 512Mi
