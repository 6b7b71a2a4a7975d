pack: lfm2
match: "*lfm2*"
detect: <|tool_call_start|>
tool_calls:
  - {syntax: python, open: <|tool_call_start|>, close: <|tool_call_end|>}
