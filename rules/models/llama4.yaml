pack: llama4
match: ["*llama-4*", "*llama4*"]
detect: <|header_start|>
end_tokens: <|eom|>
tool_calls:
  - {syntax: python, close: ")]"}
  - {syntax: python, open: <|python_start|>, close: <|python_end|>}
