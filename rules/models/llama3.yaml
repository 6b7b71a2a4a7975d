pack: llama3
match: ["*llama-3*", "*llama3*"]
detect: <|start_header_id|>
stop: ["<|eot_id|><|start_header_id|>", "<|start_header_id|>user<|end_header_id|>"]
tool_calls:
  - {open: <|python_tag|>}
  - {syntax: python, close: ")]"}  # from 3.2 on
