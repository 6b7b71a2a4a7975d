dialect: gradio
protocol: gradio
detect:
  probes: {/config: [components, dependencies, version]}
own_model: [/config, space_id]
forward_auth: false  # an app is often a stranger's
routes:
  guarded: "*"  # it has no chat route to try a key on
scores_prompts: false
ignores: [n]
single_prompt: true
# An input is matched by its parameter's name or its label, without regard to case, punctuation or a (remark).
inputs:
  system: [system message, system prompt, system text, system instruction, instructions]
  max_tokens: [max new tokens, max output tokens, max length, maximum tokens, maximum new tokens, max new length]
  temperature: [temp]
  top_p: [nucleus sampling]
  top_k: []
  min_p: []
  typical_p: [typical]
  tfs_z: [tfs]
  repetition_penalty: [repeat penalty]
  frequency_penalty: []
  presence_penalty: []
  repeat_last_n: []
  mirostat: [mirostat mode]
  mirostat_tau: []
  mirostat_eta: []
  seed: [random seed]
  do_sample: [sampling]
# What apps show while they wait. Each is held back as long as it is the whole text.
placeholders: ["", "...", "…", "⏳", "Thinking...", "Thinking…", "Loading...", "Generating...", "Processing..."]
enforces: {format: false, arguments: false}
parts: {image: image_url, audio: [], video: [], file: []}
