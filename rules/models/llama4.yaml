pack: llama4
match: ["*llama-4*", "*llama4*"]
end_tokens: <|eom|>
tool_calls:
  - {syntax: python}
  - {syntax: python, open: <|python_start|>, close: <|python_end|>}
