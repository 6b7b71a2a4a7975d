pack: inkling
match: "*inkling*"
detect: <|message_model|>
end_tokens: <|content_model_end_sampling|>
channels: true
channel_format:
  starts: [<|message_model|>, <|content_]
  openers: [<|content_thinking|>, <|content_text|>, <|content_invoke_tool_json|>]
  ends: [<|end_message|>]
  call_ends: []
  next_message: <|message_model|>
  reasoning: <|content_thinking|>
  recipient_is_tool: false
  call_opener: <|content_invoke_tool_json|>
reasoning: {shown_again: true, thinks: true}
tool_calls:
  - open: <|content_invoke_tool_json|>
    close: <|end_message|>
    syntax: pattern
    starts: '{"name":"{name}"'
    call: '(?s)\{\s*"name"\s*:\s*"(?P<name>[^"]+)"\s*,\s*"args"\s*:(?P<body>.*)\}'
