# Markers that are safe to recognise in any model's output. Every other pack extends this one.
pack: generic
end_tokens:
  - <|im_end|>
  - <|endoftext|>
  - <|eot_id|>
  - <|eom_id|>
  - <|end_of_text|>
  - <|eot|>
  - <|end|>
  - <end_of_turn>
  - <｜end▁of▁sentence｜>
tool_calls:
  # Three formats share one tag; what follows it tells them apart.
  - {open: <tool_call>, close: </tool_call>}
  - open: <tool_call>
    close: </tool_call>
    syntax: pattern
    starts: "<function={name}>"
    call: '(?s)<function=(?P<name>[^>]+)>(?P<body>(?:[^<]*+<)*?[^<]*+)</function>(?=\s*+(?:<function=|\Z))'
    # A closing tag counts only where the next parameter or the end follows it. Models also forget it.
    parameter: &parameter '(?s)<parameter=(?P<key>[^>]+)>\n?(?P<value>(?:[^<\n]*+[<\n])*?[^<\n]*+)(?:\n?</parameter>(?=\s*+(?:<parameter=|\Z))|(?P<unclosed>)(?=\n<parameter=[^>\n]++>\n|\n?\Z))'
  - open: <tool_call>
    close: </tool_call>
    syntax: pattern
    starts: ["{name}<", "{name}{"]
    call: '(?s)(?P<name>[^\s<]+)(?P<body>.*)'
    parameter: '(?s)<arg_key>(?P<key>[^<]+)</arg_key>\s*+(?:<arg_value>)?+(?P<value>(?:[^<\n]*+[<\n])*?[^<\n]*+)(?:</arg_value>(?=\s*+(?:<arg_key>|\Z))|(?P<unclosed>)(?=\n?<arg_key>[^<]++</arg_key>\s*+<arg_value>|\Z))'
  # The same without its wrapper, or with only the wrapper's end.
  - open: <function=
    close: </function>
    stray: </tool_call>
    syntax: pattern
    starts: ["{name}><parameter=", "{name}></function>"]
    call: '(?s)(?P<name>[^>]+)>(?P<body>.*)'
    parameter: *parameter
  - open: <function=
    close: </function>
    syntax: pattern
    starts: "{name}>{"
    call: '(?s)(?P<name>[^>]+)>(?P<body>.*)'
  # An answer that is nothing but JSON calls.
  - {syntax: json}
