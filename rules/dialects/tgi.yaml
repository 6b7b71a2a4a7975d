# Text Generation Inference, through its /v1 routes.
dialect: tgi
detect:
  probes: {/info: [router, max_total_tokens]}
routes:
  inference: [POST /, POST /generate, POST /generate_stream, POST /invocations, POST /vertex]
  status: [GET /info, GET /health, GET /ping]
  guarded: [POST /v1/*, POST /, POST /generate*, POST /invocations, POST /vertex, POST /tokenize]
parameters:
  max_tokens: {}
  top_p: {neutral: omit, min: 0.00001, omit_when_greedy: true}  # 1 is refused; any value switches sampling on
  frequency_penalty: {neutral: omit}
  # It reads presence_penalty p as a repetition penalty of p + 2, so even 0 is a heavy one.
  presence_penalty: {send_as: []}
  repetition_penalty: {neutral: omit, send_as: presence_penalty, add: -2}
  logit_bias: {send_as: []}  # typed as an array, so OpenAI's object is refused
variants:
  # Its completions route has no presence_penalty, and takes the real name.
  - {kind: completion, parameters: {repetition_penalty: {neutral: omit}}}
ignores: [n, top_k, min_p, typical_p, tfs_z, mirostat, repeat_last_n, stop_token_ids]
roles: {developer: system}
join_text_parts: true
null_content_with_calls: true  # a message with any content, even "", loses its tool calls, so the two are sent apart
response_format: value
max_stops: 4
scores_prompts: false
tokenizer:
  encode: {path: /tokenize, field: inputs}  # answers with each token's place in the text
  chat: {path: /chat_tokenize, answer: tokenize_response}
  score:  # from 3.0 on, it needs --enable-prefill-logprobs
    path: /generate
    field: inputs
    answer: details.prefill
    also: {parameters: {max_new_tokens: 1, details: true, decoder_input_details: true}}
render: {path: /chat_tokenize, answer: templated_text}
enforces: {arguments: false, forced_arguments: true}
continues_last_turn: true
takes_suffix: false
parts: {image: image_url, file: []}
