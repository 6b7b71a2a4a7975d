pack: llama3
match: ["*llama-3*", "*llama3*"]
stop: ["<|eot_id|><|start_header_id|>", "<|start_header_id|>user"]
tool_calls:
  - {open: <|python_tag|>}
