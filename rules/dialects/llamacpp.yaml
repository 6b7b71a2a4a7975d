# llama-server. Its command line and the GGUF file can set every one of these.
dialect: llamacpp
detect:
  owned_by: llamacpp
  probes: {/props: total_slots}
routes:
  inference:
    [POST /infill, POST /completion, POST /completions, POST /embedding, POST /embeddings, POST /reranking,
     POST /v1/reranking]
  status: [GET /props, GET /health, GET /v1/health, GET /models, GET /lora-adapters]  # /slots shows callers' prompts
  guarded: [POST *, GET /props, GET /lora-adapters]
parameters:
  max_tokens: {}
  top_k: {neutral: 0}
  min_p: {neutral: 0}
  typical_p: {neutral: 1}
  tfs_z: {neutral: 1}  # only builds before late 2024 have it
  top_n_sigma: {neutral: -1}
  repetition_penalty: {send_as: repeat_penalty, neutral: 1}
  mirostat: {neutral: 0}
  dry_multiplier: {neutral: 0}
  xtc_probability: {neutral: 0}
  dynatemp_range: {neutral: 0}
  # A cached prefix changes the logits, so the cache is off where it would save little.
  cache_prompt: {neutral: false, neutral_below: 4096}
ignores: [stop_token_ids, tfs_z, echo]
roles: {developer: system}
scores_prompts: false
usage_per_choice: true
tokenizer:
  encode: {path: /tokenize, field: content, answer: tokens, also: {add_special: true}}
  chat: {path: /apply-template, answer: prompt}
  takes_ids: true
thinking: chat_template_kwargs
reasoning_fields: reasoning_content
render: {path: /apply-template, answer: prompt}
named_tool_choice: false  # it takes an object for `auto`
continues_last_turn: true
streams_logprobs_with_tools: false
max_schema_bound: 500  # its grammar spells out each repetition, up to 2,000 in all
continues: {chat: {}, completion: {}}
takes_suffix: false
takes_negative_limit: true
shows_defaults: [/props, default_generation_settings.params]
single_last_turn: true
parts: {image: image_url, audio: input_audio, video: input_video, file: []}
undecodable: [image/webp, image/tiff]
