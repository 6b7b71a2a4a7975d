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
    call: '(?s)<function=(?P<name>[^>]+)>(?P<body>.*?)</function>'
    parameter: '(?s)<parameter=(?P<key>[^>]+)>\n?(?P<value>.*?)\n?</parameter>'
  - open: <tool_call>
    close: </tool_call>
    syntax: pattern
    starts: "{name}"
    call: '(?s)(?P<name>[^\s<]+)(?P<body>.*)'
    parameter: '(?s)<arg_key>(?P<key>[^<]+)</arg_key>\s*<arg_value>(?P<value>.*?)</arg_value>'
  # An answer that is nothing but JSON calls.
  - {syntax: json}
