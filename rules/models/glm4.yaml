pack: glm4
match: ["*glm-4*", "*glm4*"]
end_tokens: [<|user|>, <|observation|>]
stop: "<|user|>\n"
tool_calls:
  - syntax: pattern
    starts: "{name}{"
    call: '(?s)(?P<name>[^\s{]+)\n(?P<body>\{.*)'
