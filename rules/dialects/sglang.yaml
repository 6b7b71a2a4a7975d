dialect: sglang
extends: vllm
detect:
  owned_by: sglang
  probes: {/get_model_info: model_path}  # not /health, which generates a token
routes:
  inference:
    [POST /generate, PUT /generate, POST /encode, PUT /encode, POST /classify, PUT /classify, POST /v1/classify,
     POST /v1/score, POST /invocations, POST /parse_function_call, POST /separate_reasoning,
     POST /v1/decisions, POST /v1/systemone]
  # /server_info shows the server's keys, and /abort_request can end every caller's requests.
  status: [GET /health, GET /health_generate, GET /ready, GET /ping, GET /model_info, GET /get_model_info]
  guarded: [POST *, PUT *]
abort: {id_field: rid, path: /abort_request}
max_stops: null
adapter_suffix: true
parameters:
  guided_json: &unknown {send_as: []}
  guided_regex: *unknown
  guided_choice: *unknown
  guided_grammar: *unknown
  guided_whitespace_pattern: *unknown
roles: {developer: system}
continues: {chat: null, completion: null}  # it has vLLM's fields, but that was never tried on a real server
render: {decode_also: {skip_special_tokens: false}}  # or the prompt would lack the template's markers
cache_counters:  # with --enable-metrics
  queries: sglang:prompt_tokens_total
  hits: sglang:cached_tokens_total
  size: sglang:max_total_num_tokens
