pack: kimi-k3
match: "*kimi-k3*"
detect: [<|open|>, <|sep|>]
wrappers: [<|open|>response<|sep|>, <|close|>response<|sep|>, <|close|>message<|sep|>]
reasoning: {shown_again: true, open: <|open|>think<|sep|>, close: <|close|>think<|sep|>, opened_by_template: true, switch: thinking}
tool_calls:
  - open: <|open|>tools<|sep|>
    close: <|close|>tools<|sep|>
    syntax: pattern
    starts: <|open|>call tool="{name}"
    call: '(?s)<\|open\|>call tool="(?P<name>[^"]+)"[^<]*<\|sep\|>(?P<body>(?:[^<]*+<)*?[^<]*+)<\|close\|>call<\|sep\|>(?=\s*+(?:<\|open\|>call|\Z))'
    parameter: '(?s)<\|open\|>argument key="(?P<key>[^"]+)" type="(?P<type>\w+)"<\|sep\|>(?P<value>(?:[^<]*+<)*?[^<]*+)<\|close\|>argument<\|sep\|>(?=\s*+(?:<\|open\|>argument|\Z))'
