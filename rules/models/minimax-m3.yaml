pack: minimax-m3
match: "*minimax-m3*"
detect: "]<]minimax[>["
end_tokens: "[e~["
reasoning: {shown_again: true, open: <mm:think>, close: </mm:think>, thinks: true}
tool_calls:
  - open: "]<]minimax[>[<tool_call>"
    close: "]<]minimax[>[</tool_call>"
    syntax: pattern
    starts: ']<]minimax[>[<invoke name="{name}"'
    call: '(?s)\]<\]minimax\[>\[<invoke name="(?P<name>[^"]+)">(?P<body>.*?)\]<\]minimax\[>\[</invoke>'
    arguments: tags
    delimiter: "]<]minimax[>["
