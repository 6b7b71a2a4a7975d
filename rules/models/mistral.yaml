pack: mistral
match: ["*mistral*", "*mixtral*", "*ministral*", "*magistral*", "*codestral*", "*devstral*", "*pixtral*"]
end_tokens: </s>
short_call_ids: true  # its template refuses any id but nine letters or digits
reasoning: {open: "[THINK]", close: "[/THINK]"}
tool_calls:
  - {open: "[TOOL_CALLS]"}
  - open: "[TOOL_CALLS]"
    syntax: pattern
    starts: "{name}["
    call: '(?s)(?P<name>[^\[]+)(\[CALL_ID\]\w+)?\[ARGS\](?P<body>.*)'
