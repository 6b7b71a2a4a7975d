pack: minicpm5
match: "*minicpm5*"
detect: [<|im_start|>, '<param name="']
reasoning: {opened_by_template: true, switch: enable_thinking}
tool_calls:
  - open: <function name="
    close: </function>
    syntax: pattern
    starts: ['{name}"><param', '{name}"></function>']
    call: '(?s)(?P<name>[^"]+)">(?P<body>.*)'
    parameter: '(?s)<param name="(?P<key>[^"]+)">(?P<cdata><!\[CDATA\[)?+(?P<value>.*?)(?(cdata)\]\]>)</param>(?=\s*+(?:<param |\Z))'
