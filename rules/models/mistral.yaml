pack: mistral
match: ["*mistral*", "*mixtral*", "*ministral*", "*magistral*", "*codestral*", "*devstral*", "*pixtral*"]
detect: "[INST]"
template:
  {second_system: false, late_system: false, two_users: false, two_assistants: false, assistant_first: false,
   user_after_tool: false, any_call_id: false}
end_tokens: </s>
short_call_ids: true  # its template refuses any id but nine letters or digits
reasoning: {open: "[THINK]", close: "[/THINK]"}
tool_calls:
  - {open: "[TOOL_CALLS]"}
  - open: "[TOOL_CALLS]"
    syntax: pattern
    starts: ["{name}[", "{name}{"]  # a server may skip [ARGS] as a special token
    call: '(?s)(?P<name>[^\[{]+)(\[CALL_ID\]\w+)?(\[ARGS\])?(?P<body>.*)'
