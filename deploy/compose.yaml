# docker compose -f deploy/compose.yaml up --build
name: samestream

services:
  samestream:
    build: {context: .., dockerfile: deploy/Dockerfile}
    image: samestream:0.1.0
    environment:
      SAMESTREAM_UPSTREAM: ${UPSTREAM:-http://ollama:11434}
    ports: ["127.0.0.1:7263:7263"]
    volumes: ["journal:/var/lib/samestream"]
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    stop_grace_period: 150s
    restart: unless-stopped

  ollama:
    image: ollama/ollama:0.24.0
    volumes: ["models:/root/.ollama"]
    healthcheck: {test: [CMD, ollama, list], interval: 5s}
    restart: unless-stopped

  pull-model:
    image: ollama/ollama:0.24.0
    command: [pull, "${MODEL:-smollm2:135m}"]
    environment: {OLLAMA_HOST: "ollama:11434"}
    depends_on:
      ollama: {condition: service_healthy}

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./prometheus:/etc/prometheus:ro", "metrics:/prometheus"]
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /dashboards/samestream.json
    ports: ["127.0.0.1:3000:3000"]
    volumes: ["./grafana/provisioning:/etc/grafana/provisioning:ro", "./grafana/dashboards:/dashboards:ro"]
    restart: unless-stopped

volumes:
  journal:
  models:
  metrics:
