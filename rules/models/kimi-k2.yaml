pack: kimi-k2
match: "*kimi-k2*"
detect: <|im_middle|>
indexed_call_ids: true  # the model copies the form of past ids, and names the tool only there
tool_calls:
  - open: <|tool_calls_section_begin|>
    close: <|tool_calls_section_end|>
    syntax: pattern
    starts: ["<|tool_call_begin|>functions.{name}:", "<|tool_call_begin|>{name}:"]
    call: '(?s)<\|tool_call_begin\|>\s*(?:functions\.)?(?P<name>[^\s<]+):\d+\s*<\|tool_call_argument_begin\|>(?P<body>(?:[^<]*+<)*?[^<]*+)<\|tool_call_end\|>(?=\s*+(?:<\|tool_call_begin\|>|\Z))'
