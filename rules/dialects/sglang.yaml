dialect: sglang
extends: vllm
detect:
  owned_by: sglang
  probes: {/get_model_info: model_path}  # not /health, which generates a token
abort: {id_field: rid, path: /abort_request}
max_stops: null
roles: {developer: system}
continues: {chat: null, completion: null}  # it has vLLM's fields, but that was never tried on a real server
render: {decode_also: {skip_special_tokens: false}}  # or the prompt would lack the template's markers
