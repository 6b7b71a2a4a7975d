pack: gemma4
extends: gemma
match: ["*gemma-4*", "*gemma4*"]
detect: <|turn>
template: {second_system: true, late_system: true, two_users: true, two_assistants: true, assistant_first: true}
end_tokens: <|tool_response>
reasoning:
  {shown_again: true, open: <|channel>thought, close: <channel|>, thinks: true, opened_after_tool: true, switch: enable_thinking,
   on_by_default: false}
tool_calls:
  - open: <|tool_call>
    close: <tool_call|>
    syntax: pattern
    starts: "call:{name}{"
    call: '(?s)call:(?P<name>[^\s{]+)\s*(?P<body>\{.*)'
    arguments: bare_keys
    delimiter: <|"|>
single_types: true  # its template fails on a list of types
