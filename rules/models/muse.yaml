pack: muse
match: "*muse-glimmer*"
detect: [<|start|>, <|message|>, <|eot|>]
end_tokens: <|eom|>
channels: true
channel_format:
  {starts: [<|start|>, to=, <|message|>], ends: [<|eom|>, <|eot|>], call_ends: [], reasoning: to=self<, recipient_is_tool: false}
reasoning: {shown_again: true, thinks: true}
tool_calls:
  - open: <atem:function_calls>
    close: </atem:function_calls>
    syntax: pattern
    starts: <atem:invoke name="{name}"
    call: '(?s)<atem:invoke name="(?P<name>[^"]+)">(?P<body>(?:[^<]*+<)*?[^<]*+)</atem:invoke>(?=\s*+(?:<atem:invoke |\Z))'
    parameter: '(?s)<atem:parameter name="(?P<key>[^"]+)">(?P<value>(?:[^<]*+<)*?[^<]*+)</atem:parameter>(?=\s*+(?:<atem:parameter |\Z))'
