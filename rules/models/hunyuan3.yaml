# Hunyuan 3 and 4. Only the first writes <tool_sep>.
pack: hunyuan3
match: ["hy[34]*", "*/hy[34]*", "*hy-v[34]*", "*hunyuan-v[34]*"]
detect: [<｜hy_Assistant｜>, <arg_key>]
tool_calls:
  - open: <tool_calls>
    close: </tool_calls>
    syntax: pattern
    starts: <tool_call>{name}<
    call: '(?s)<tool_call>(?P<name>[^<]+)(?:<tool_sep>)?+(?P<body>(?:[^<]*+<)*?[^<]*+)</tool_call>(?=\s*+(?:<tool_call>|\Z))'
    parameter: '(?s)<arg_key>(?P<key>[^<]+)</arg_key>\s*+<arg_value>(?P<value>(?:[^<]*+<)*?[^<]*+)</arg_value>(?=\s*+(?:<arg_key>|\Z))'
