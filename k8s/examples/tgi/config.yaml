backends:
  tgi:
    url: http://127.0.0.1:8080
    dialect: tgi
    health_interval: 15s
limits: {memory: 340MB, request_body: 32MB, answer: 64MB}  # within the container's 512Mi
