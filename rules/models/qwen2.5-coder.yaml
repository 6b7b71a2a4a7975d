# It was not trained on <tool_call>, and answers with one of these instead.
pack: qwen2.5-coder
extends: qwen
match: ["*qwen2.5*coder*", "*qwen2_5*coder*"]
tool_calls:
  - {fenced: true}
  - {open: <tools>, close: </tools>}
