# TGI's /generate routes and the classic Inference API. Any sampler value switches sampling on, and neutral ones are refused.
dialect: tgi-native
protocol: tgi
own_model: [/info, model_id]
routes:
  inference: [POST /, POST /generate, POST /generate_stream, POST /invocations, POST /vertex]
  status: [GET /info, GET /health, GET /ping]
  guarded: [POST /v1/*, POST /, POST /generate*, POST /invocations, POST /vertex, POST /tokenize]
parameters:
  temperature: {send_as: parameters.temperature, omit_when_greedy: true}
  seed: {send_as: parameters.seed}
  max_tokens: {send_as: parameters.max_new_tokens}
  top_p: {send_as: parameters.top_p, neutral: omit, min: 0.00001, omit_when_greedy: true}
  top_k: {send_as: parameters.top_k, neutral: omit, omit_when_greedy: true}
  typical_p: {send_as: parameters.typical_p, neutral: omit, omit_when_greedy: true}
  repetition_penalty: {send_as: parameters.repetition_penalty, neutral: omit}
  frequency_penalty: {send_as: parameters.frequency_penalty, neutral: omit}
  presence_penalty: {send_as: []}
accepts_only:
  chat: [messages, stop, tools, tool_choice, response_format, parameters]
  completion: [prompt, stop, response_format, parameters]
ignores: [n]
roles: {developer: system}
join_text_parts: true
null_content_with_calls: true
response_format: value
stream_usage: false  # it always counts
max_stops: 4
scores_prompts: false
finish_reasons: {eos_token: stop, stop_sequence: stop}
tokenizer:
  encode: {path: /tokenize, field: inputs}
  chat: {path: /chat_tokenize, answer: tokenize_response}
single_prompt: true
render: {path: /chat_tokenize, answer: templated_text}
parts: {file: []}
