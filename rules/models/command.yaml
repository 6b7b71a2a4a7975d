# Cohere's Command A and Command R7B.
pack: command
match: ["*command-a*", "*command-r7b*"]
detect: <|START_ACTION|>
end_tokens: <|END_OF_TURN_TOKEN|>
wrappers: [<|START_RESPONSE|>, <|END_RESPONSE|>, <|START_TEXT|>, <|END_TEXT|>]
reasoning: {open: <|START_THINKING|>, close: <|END_THINKING|>, thinks: true}
tool_calls:
  - open: <|START_ACTION|>
    close: <|END_ACTION|>
    syntax: pattern
    starts: '[{"tool_call_id":'
    call: '(?s)[\[,]\s*\{\s*"tool_call_id"\s*:\s*"\w*"\s*,\s*"tool_name"\s*:\s*"(?P<name>[^"]+)"\s*,\s*"parameters"\s*:(?P<body>.*?)\}\s*+(?:\]\Z|(?=,\s*\{\s*"tool_call_id"))'
