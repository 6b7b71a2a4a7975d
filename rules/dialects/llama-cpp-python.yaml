dialect: llama-cpp-python
detect:
  owned_by: me
routes:
  guarded: "*"
parameters:
  max_tokens: {}
  top_k: {neutral: 0}  # -1 gets a 500
  min_p: {neutral: 0}
  repetition_penalty: {send_as: repeat_penalty, neutral: 1}  # defaults to 1.1
  mirostat: {send_as: mirostat_mode, neutral: 0}
ignores: [n, best_of, typical_p, tfs_z, repeat_last_n, stop_token_ids]
hidden_defaults: {repetition_penalty: 1.1}
roles: {developer: system}
join_text_parts: true
single_prompt: true
response_format: schema
stream_usage: false
scores_prompts: false  # its echoed log-probabilities are one position off
# A second request ends the running stream with a clean [DONE].
done_needs_finish: true
max_concurrency: 1
tokenizer:
  encode: {path: /extras/tokenize, field: input, answer: tokens}
  decode: {path: /extras/detokenize, field: tokens, answer: text}
enforces: {arguments: false}
max_schema_bound: 500  # it has llama.cpp's grammar
takes_negative_limit: true
parts: {image: image_url, file: []}
undecodable: [image/webp, image/tiff]
