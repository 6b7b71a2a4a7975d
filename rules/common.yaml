# What holds for every server and model.

seed: 42

# Other names for a parameter, and the canonical one.
aliases:
  max_completion_tokens: max_tokens
  max_new_tokens: max_tokens
  n_predict: max_tokens
  repeat_penalty: repetition_penalty
  mirostat_mode: mirostat
  typ_p: typical_p
  tfs: tfs_z

# The values that switch a parameter off. The fingerprint leaves them out, so a change here changes its version.
neutral:
  top_p: [1]
  top_k: [0, -1]
  min_p: [0]
  typical_p: [1]
  tfs_z: [1]
  top_n_sigma: [-1]
  repetition_penalty: [1]
  frequency_penalty: [0]
  presence_penalty: [0]
  mirostat: [0]
  dry_multiplier: [0]
  xtc_probability: [0]
  dynatemp_range: [0]
  n: [1]
  best_of: [1]
  echo: [false]
  logprobs: [false]
  logit_bias: [{}]
  tools: [[]]
  tool_choice: [auto]
  response_format: [{type: text}]

# Fields that cannot change an answer. The fingerprint leaves these out too.
bookkeeping:
  [user, metadata, store, prompt_cache_key, prompt_cache_retention, safety_identifier, client_metadata, request_id]
bookkeeping_headers: [x-vllm-priority, x-session-id, x-data-parallel-rank]

# With the names above and those in the dialects, these are the parameters that a rule never adds to embeddings or rerank.
generation_only:
  [stop, stop_token_ids, min_tokens, ignore_eos, top_logprobs, parallel_tool_calls, reasoning_effort, think,
   enable_thinking, chat_template_kwargs, stream, stream_options, options, generation_config, truncate, keep_alive]

# Parameters of a query that are never relayed. With them, llama-server reloads its models or loads one against its flags.
administration: "(?is)reload=.*|autoload=(?!false$).*"

# Servers' words for a finish, and OpenAI's. Any other word means `stop`, unless it speaks of a failure.
finish_reasons:
  stop: stop
  length: length
  tool_calls: tool_calls
  function_call: function_call
  content_filter: content_filter
  max_tokens: length
  max_length: length
  max_output_tokens: length
  model_length: length
  limit: length
  repetition: length
  tool_call: tool_calls
  tool_use: tool_calls
  safety: content_filter
  insufficient_system_resource: error

# The counts in a refusal of `max_tokens`: the context's length, and the prompt's where that is exact.
overflow:
  limit: "(?i)context length (?:is|of) (\\d+)|must be <= (\\d+)|context length is only (\\d+)|max_model_len\\S*?=(\\d+)|at most (\\d+) completion tokens"
  prompt: "(?i)(?:has|contains|passed) (\\d+) input tokens|(\\d+) (?:in the (?:messages|prompt)|in your prompt|tokens from the input|`inputs` tokens)"

# A refusal that names the server's limit on attachments.
most_attachments: "[Aa]t most (?P<most>[1-9]\\d{0,5}) (?P<kind>image|audio|video)"

# What an error means, by its message, type or code.
errors:
  context_length_exceeded: "(?i)context_length_exceeded|exceed_context_size|maximum context length\
    |(exceed|longer than|larger than|too long for).{0,60}context (length|size|window)\
    |context (length|size|window).{0,30}exceeded|the model takes at most|longer than the maximum model length\
    |`inputs` must have less than|`inputs` tokens \\+ `max_new_tokens` must be|(prompt|input) is too long\
    |context length is only|exceeds the maximum allowed length|context shift is disabled|maximum input length of\
    |input (length|tokens).{0,40}exceeds?|exceeds? the (model's )?(token|max\\w*) (limit|length|seq)|too many (input|prompt) tokens\
    |input .{0,20}is too large to process|max_tokens must be at least 1, got -\\d\
    |loaded with (a )?context length of only"
  model_not_found: "(?i)model_not_found|model not found|no such model|unknown model|server is pinned to\
    |model [`'\"]?[^ ]{1,200} (does not exist|not found|was not found)"
  overloaded: "(?i)model is overloaded"
  backend_paused: "(?i)(endpoint|space) is paused"
