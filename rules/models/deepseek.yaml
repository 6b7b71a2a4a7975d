pack: deepseek
match: "*deepseek*"
detect: <｜Assistant｜>
stop: <｜User｜>
tool_calls:
  # V3 and R1
  - open: <｜tool▁calls▁begin｜>
    close: <｜tool▁calls▁end｜>
    syntax: pattern
    starts: <｜tool▁call▁begin｜>function<｜tool▁sep｜>{name}
    call: '(?s)<｜tool▁call▁begin｜>function<｜tool▁sep｜>(?P<name>[^\s`]+)\s*```json(?P<body>.*?)```\s*<｜tool▁call▁end｜>'
  # V3.1
  - open: <｜tool▁calls▁begin｜>
    close: <｜tool▁calls▁end｜>
    syntax: pattern
    starts: <｜tool▁call▁begin｜>{name}<｜tool▁sep｜>
    call: '(?s)<｜tool▁call▁begin｜>(?P<name>[^<]+)<｜tool▁sep｜>(?P<body>(?:[^<]*+<)*?[^<]*+)<｜tool▁call▁end｜>(?=\s*+(?:<｜tool▁call▁begin｜>|\Z))'
  # V3.2
  - open: <｜DSML｜function_calls>
    close: </｜DSML｜function_calls>
    syntax: pattern
    starts: <｜DSML｜invoke name="{name}"
    call: &invoke '(?s)<｜DSML｜ ?invoke name="(?P<name>[^"]+)"\s*(?:/>|>(?P<body>(?:[^<]*+<)*?[^<]*+)</｜DSML｜ ?invoke>(?=\s*+(?:<｜DSML｜ ?invoke|\Z)))'
    parameter: &parameter '(?s)<｜DSML｜ ?parameter name="(?P<key>[^"]+)" string="(?P<string>true|false)">(?P<value>(?:[^<]*+<)*?[^<]*+)</｜DSML｜ ?parameter>(?=\s*+(?:<｜DSML｜ ?parameter|\Z))'
  # V4
  - open: <｜DSML｜tool_calls>
    close: </｜DSML｜tool_calls>
    syntax: pattern
    starts: <｜DSML｜invoke name="{name}"
    call: *invoke
    parameter: *parameter
  # V4.1
  - open: <｜DSML｜ calls>
    close: </｜DSML｜ calls>
    syntax: pattern
    starts: <｜DSML｜invoke name="{name}"
    call: *invoke
    parameter: *parameter
  # DSML without its wrapper, or with only the wrapper's end.
  - open: <｜DSML｜invoke name="
    close: </｜DSML｜invoke>
    stray: </｜DSML｜tool_calls>
    syntax: pattern
    starts: ['{name}"><｜DSML｜parameter', '{name}"></｜DSML｜invoke>']
    call: '(?s)(?P<name>[^"]+)">(?P<body>.*)'
    parameter: *parameter
