# Ollama's /v1 routes. They cannot switch off the Modelfile's top_k and repetition penalty,
# so `auto` prefers ollama-native.
dialect: ollama
routes:
  inference: [POST /api/chat, POST /api/generate, POST /api/embed, POST /api/embeddings, POST /api/show]
  status: [GET /api/version, GET /api/tags, GET /api/ps]
  guarded: "*"  # it has no keys
parameters:
  max_tokens: {}
ignores:
  [n, echo, tool_choice, logit_bias, top_k, min_p, typical_p, tfs_z, repetition_penalty, mirostat, repeat_last_n,
   stop_token_ids]
hidden_defaults: {repetition_penalty: 1.1}
roles: {developer: system}
join_text_parts: true
single_prompt: true
scores_prompts: false
thinking: reasoning_effort
reasoning_fields: reasoning
continues_last_turn: true
enforces: {arguments: false}
max_schema_bound: 500  # it has llama.cpp's grammar, and a look-ahead pattern crashes it
takes_negative_limit: true
parts: {image: image_url, file: []}
