pack: minimax-m2
match: "*minimax-m2*"
detect: <minimax:tool_call>
end_tokens: "[e~["
template: {second_system: false, late_system: false}
reasoning: {shown_again: true, opened_by_template: true}
tool_calls:
  - open: <minimax:tool_call>
    close: </minimax:tool_call>
    syntax: pattern
    starts: <invoke name="{name}"
    call: '(?s)<invoke name="(?P<name>[^"]+)">(?P<body>(?:[^<]*+<)*?[^<]*+)</invoke>(?=\s*+(?:<invoke |\Z))'
    parameter: '(?s)<parameter name="(?P<key>[^"]+)">(?P<value>(?:[^<]*+<)*?[^<]*+)</parameter>(?=\s*+(?:<parameter |\Z))'
