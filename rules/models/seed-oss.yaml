pack: seed-oss
match: "*seed-oss*"
detect: <seed:bos>
end_tokens: <seed:eos>
reasoning: {open: <seed:think>, close: </seed:think>, thinks: true}
tool_calls:
  - open: <seed:tool_call>
    close: </seed:tool_call>
    syntax: pattern
    starts: "<function={name}>"
    call: '(?s)<function=(?P<name>[^>]+)>(?P<body>(?:[^<]*+<)*?[^<]*+)</function>(?=\s*+(?:<function=|\Z))'
    parameter: '(?s)<parameter=(?P<key>[^>]+)>(?P<value>(?:[^<]*+<)*?[^<]*+)</parameter>(?=\s*+(?:<parameter=|\Z))'
