# Whatever a request leaves out comes from the model folder's generation_config.json.
dialect: vllm
detect:
  owned_by: vllm
routes:
  inference:
    [POST /score, POST /v1/score, POST /pooling, POST /classify, POST /v2/embed, POST /invocations,
     POST /generative_scoring, POST /inference/v1/generate, POST /v1/chat/completions/batch, POST /cohere/v2/chat,
     POST /v1/decisions, POST /v1/systemone]
  status: [GET /health, GET /ping, POST /ping, GET /version, GET /load]
parameters:
  max_tokens: {}
  top_p: {neutral: 1, min: 0.00001}  # 0 is refused
  top_k: {neutral: -1}  # old releases refuse 0
  min_p: {neutral: 0}
  repetition_penalty: {neutral: 1}
  # Newer releases ignore the old names without a word, and older ones know only those.
  guided_json: {send_as: [guided_json, structured_outputs.json]}
  guided_regex: {send_as: [guided_regex, structured_outputs.regex]}
  guided_choice: {send_as: [guided_choice, structured_outputs.choice]}
  guided_grammar: {send_as: [guided_grammar, structured_outputs.grammar]}
  guided_whitespace_pattern: {send_as: [guided_whitespace_pattern, structured_outputs.whitespace_pattern]}
ignores: [typical_p, tfs_z, mirostat, mirostat_tau, mirostat_eta, repeat_last_n]
tokenizer:
  encode: {path: /tokenize, field: prompt, answer: tokens}
  chat: {path: /tokenize, answer: tokens}
  takes_ids: true
names_stop: true
max_stops: 4  # more get a 400
thinking: chat_template_kwargs
reasoning_fields: [reasoning, reasoning_content]  # releases differ in which one they read
render: {path: /tokenize, answer: tokens, decode: /detokenize, effort_in_kwargs: true}
continues:
  chat: {continue_final_message: true, add_generation_prompt: false}
  completion: {}
prefill: {continue_final_message: true, add_generation_prompt: false}
enforces: {arguments: false, forced_arguments: true}
refused_keywords: [uniqueItems, contains, minContains, maxContains]
takes_suffix: false
# On a CPU, a sampled request with a seed ends the engine once its prompt is read in chunks. No route names the device.
# The signs of a CPU are its default block size, beside a fixed cache size or the float32 state that AVX-512 forces.
crashes_on_seeds:
  path: /metrics
  pattern: >-
    (?x) vllm:cache_config_info\{
    (?=.*\bblock_size="128")
    (?=.*\buser_specified_block_size="False")
    .*\b(kv_cache_memory_bytes="\d|mamba_ssm_cache_dtype="float32")
  unless:
    path: /version
    pattern: '"version":\s*"(0\.(3[4-9]|[4-9]\d|\d{3})|[1-9]\d*)\.'  # 0.34.0 removed that code
parts: {image: image_url, audio: [audio_url, input_audio], video: video_url, file: []}
cache_counters:
  queries: vllm:prefix_cache_queries_total
  hits: [vllm:prefix_cache_hits_total, vllm:external_prefix_cache_hits_total]  # an offloaded block is not read again
  size: vllm:cache_config_info
  size_labels: [block_size, num_gpu_blocks]
