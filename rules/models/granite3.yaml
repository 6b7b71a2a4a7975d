pack: granite3
match: ["*granite-3*", "*granite3*"]
detect: <|start_of_role|>
tool_calls:
  - {open: <|tool_call|>}
