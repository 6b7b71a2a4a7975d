# Ollama's /api/chat and /api/generate.
dialect: ollama-native
protocol: ollama
detect:
  owned_by: library
  probes: {/api/version: version}
routes:
  inference: [POST /api/chat, POST /api/generate, POST /api/embed, POST /api/embeddings, POST /api/show]
  status: [GET /api/version, GET /api/tags, GET /api/ps]
  guarded: "*"  # it has no keys
parameters:
  temperature: {send_as: options.temperature}
  seed: {send_as: options.seed}
  max_tokens: {send_as: options.num_predict}
  top_p: {send_as: options.top_p, neutral: 1}
  top_k: {send_as: options.top_k, neutral: 0}
  min_p: {send_as: options.min_p, neutral: 0}
  typical_p: {send_as: options.typical_p, neutral: 1}
  repetition_penalty: {send_as: options.repeat_penalty, neutral: 1}
  frequency_penalty: {send_as: options.frequency_penalty, neutral: 0}
  presence_penalty: {send_as: options.presence_penalty, neutral: 0}
  repeat_last_n: {send_as: options.repeat_last_n}
  num_ctx: {send_as: options.num_ctx}
ignores: [n, echo, tool_choice, logit_bias, tfs_z, mirostat, stop_token_ids]
hidden_defaults: {repetition_penalty: 1.1}
roles: {developer: system}
join_text_parts: true
stream_usage: false  # it always counts
scores_prompts: false
single_prompt: true
thinking: think
continues_last_turn: true
render:
  path: /api/chat
  answer: _debug_info.rendered_template
  also: {_debug_render_only: true, options: {num_predict: 1}}  # a release without that field generates one token
  carries: [num_ctx, keep_alive, options]  # with other values, a probe would reload the model
enforces: {arguments: false}
max_schema_bound: 500  # it has llama.cpp's grammar, and a look-ahead pattern crashes it
takes_negative_limit: true
parts: {image: image_url, audio: [], video: [], file: []}
