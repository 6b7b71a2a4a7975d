pack: step3
match: ["step3", "*/step3", "*/step3-*"]
detect: <steptml:invoke
reasoning: {opened_by_template: true}
tool_calls:
  - open: <｜tool_calls_begin｜>
    close: <｜tool_calls_end｜>
    syntax: pattern
    starts: <｜tool_call_begin｜>function<｜tool_sep｜><steptml:invoke name="{name}"
    call: '(?s)<｜tool_call_begin｜>function<｜tool_sep｜>\s*<steptml:invoke name="(?P<name>[^"]+)">(?P<body>(?:[^<]*+<)*?[^<]*+)</steptml:invoke>\s*<｜tool_call_end｜>(?=\s*+(?:<｜tool_call_begin｜>|\Z))'
    parameter: '(?s)<steptml:parameter name="(?P<key>[^"]+)">(?P<value>(?:[^<]*+<)*?[^<]*+)</steptml:parameter>(?=\s*+(?:<steptml:parameter |\Z))'
