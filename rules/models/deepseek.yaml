pack: deepseek
match: "*deepseek*"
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
    call: '(?s)<｜tool▁call▁begin｜>(?P<name>[^<]+)<｜tool▁sep｜>(?P<body>.*?)<｜tool▁call▁end｜>'
  # V3.2
  - open: <｜DSML｜function_calls>
    close: </｜DSML｜function_calls>
    syntax: pattern
    starts: <｜DSML｜invoke name="{name}"
    call: '(?s)<｜DSML｜invoke name="(?P<name>[^"]+)">(?P<body>.*?)</｜DSML｜invoke>'
    parameter: '(?s)<｜DSML｜parameter name="(?P<key>[^"]+)" string="(?P<string>true|false)">(?P<value>.*?)</｜DSML｜parameter>'
