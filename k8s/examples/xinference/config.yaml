backends:
  xinference:
    url: http://127.0.0.1:9997
    dialect: xinference
    health_interval: 15s
limits: {memory: 340MB, request_body: 32MB, answer: 64MB}  # within the container's 512Mi
