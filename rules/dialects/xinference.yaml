dialect: xinference
detect:
  owned_by: xinference
  probes: {/v1/cluster/version: full-revisionid}
routes:
  inference: [POST /anthropic/v1/messages, POST /anthropic/v1/messages/count_tokens]
  media:
    [POST /v1/video/generations, POST /v1/video/generations/image, POST /v1/video/generations/flf,
     POST /v1/worlds/generations, POST /v1/flexible/infers, POST /v1/audio/embeddings, POST /v1/images/docanalyze,
     POST /sdapi/v1/txt2img, POST /sdapi/v1/img2img, POST /controlnet/detect]
  status:
    - POST /v1/models/{model}/requests/{id}/abort
    - GET /v1/requests/{id}/progress
    - GET /anthropic/v1/models
    - GET /anthropic/v1/models/{model}
    - GET /v1/cluster/version
  guarded: "*"
parameters:
  max_tokens: {}  # old releases ignore max_completion_tokens
  top_k: {neutral: 0, omit_when_greedy: true}  # -1 gets a 500
  min_p: {neutral: 0, omit_when_greedy: true}  # for the llama.cpp engine, whose default is 0.05
  repetition_penalty: {neutral: 1}  # the transformers engine defaults to 1.1
  logit_bias: {send_as: []}  # gets a 501
# The transformers engine; the model list says when a model runs on another.
ignores:
  [tool_choice, n, seed, logprobs, frequency_penalty, presence_penalty, min_p, typical_p, tfs_z, mirostat, repeat_last_n]
variants:
  - when: {model_engine: llama.cpp}
    ignores: [tool_choice, n, repetition_penalty, tfs_z]
    enforces: {format: true}
    max_schema_bound: 500
  - {when: {model_engine: vLLM}, ignores: [tool_choice, n, min_p, typical_p, tfs_z, mirostat, repeat_last_n], enforces: {format: true}}
  - {when: {model_engine: TRT-LLM}, ignores: [tool_choice, n, typical_p, tfs_z, mirostat, repeat_last_n]}
  - when: {model_engine: MLX}
    ignores:
      [tool_choice, n, seed, logprobs, frequency_penalty, presence_penalty, repetition_penalty, min_p, typical_p, tfs_z,
       mirostat, repeat_last_n]
  # This engine gives SGLang every field of the request as a sampling parameter, and an unknown one gets a 500.
  - when: {model_engine: SGLang}
    ignores: [tool_choice, n]
    abort: false  # it would need a `request_id`
    parameters:
      top_k: {neutral: -1, omit_when_greedy: true}  # 0 is refused
      seed: &unknown {send_as: []}
      request_id: *unknown
      typical_p: *unknown
      tfs_z: *unknown
      mirostat: *unknown
      repeat_last_n: *unknown
hidden_defaults: {repetition_penalty: 1.1}
roles: {developer: system}
join_text_parts: true
single_prompt: true
stops_in_streams: false  # it streams the start of a stop string before it cuts
scores_prompts: false
abort: {id_field: request_id, path: "/v1/models/{model}/requests/{id}/abort"}
tokenizer:
  count_messages: {path: /anthropic/v1/messages/count_tokens, answer: input_tokens}
thinking: chat_template_kwargs
reasoning_fields: reasoning_content
render: {path: "/v1/model_registrations/LLM/{name}", answer: chat_template, source: true}
reserves_within: context_length  # it cuts the prompt to make room for max_tokens, or fails if there is none
enforces: {format: false, arguments: false}  # the transformers engine ignores a schema
takes_suffix: false
parts: {image: image_url, audio: audio_url, video: video_url, file: []}
