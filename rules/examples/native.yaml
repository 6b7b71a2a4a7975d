backends:
  ollama:
    url: http://localhost:11434
    dialect: ollama-native
  tgi:
    url: http://localhost:8080
    dialect: tgi-native
rules:
  - match: {model: "llama3*"}
    defaults: {num_ctx: 8192}  # or Ollama silently cuts a long prompt
