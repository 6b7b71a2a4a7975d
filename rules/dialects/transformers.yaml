# `transformers serve`.
dialect: transformers
detect:
  owned_by: local  # for a model from a path
  owned_by_organisation: true
  probes: {/health: status}
routes:
  inference: POST /v1/systemone
  status: GET /health
  guarded: "*"  # it has no keys
parameters:
  max_tokens: {}
  # It reads frequency_penalty f as a repetition penalty of 1 + f.
  repetition_penalty: {send_as: frequency_penalty, add: -1, neutral: 0}
  presence_penalty: {neutral: omit}
  top_k: {send_as: generation_config.top_k, neutral: 0, omit_when_greedy: true}
  min_p: {send_as: generation_config.min_p, neutral: 0, omit_when_greedy: true}
  typical_p: {send_as: generation_config.typical_p, neutral: 1, omit_when_greedy: true}
json_strings: [generation_config]
when_sampling: {generation_config.do_sample: true}  # a temperature alone does not switch sampling on
chat_max_tokens: 8192  # its own limit is 1024, and it has no word for "none"
ignores: [n, best_of, echo, logprobs, top_logprobs, presence_penalty, tool_choice, response_format]
# Any other field gets a 422.
accepts_only:
  chat:
    [messages, temperature, top_p, seed, stop, max_tokens, frequency_penalty, presence_penalty, logit_bias, n,
     logprobs, top_logprobs, tools, tool_choice, parallel_tool_calls, response_format, reasoning_effort, user,
     generation_config, chat_template_kwargs]
  completion:
    [prompt, suffix, temperature, top_p, seed, stop, max_tokens, frequency_penalty, presence_penalty, logit_bias, n,
     best_of, echo, logprobs, user, generation_config]
roles: {developer: system}
join_text_parts: true
single_prompt: true
scores_prompts: false
thinking: chat_template_kwargs
reasoning_fields: reasoning_content
enforces: {format: false, arguments: false}
takes_suffix: false
parts: {image: image_url, file: []}
