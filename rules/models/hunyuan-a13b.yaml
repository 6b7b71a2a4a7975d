pack: hunyuan-a13b
match: "*hunyuan-a13b*"
wrappers: [<answer>, </answer>]
reasoning: {thinks: true, switch: enable_thinking}
tool_calls:
  - {open: <tool_calls>, close: </tool_calls>}
