pack: gemma4
extends: gemma
match: ["*gemma-4*", "*gemma4*"]
reasoning: {open: <|channel>thought, close: <channel|>, thinks: true, switch: enable_thinking, on_by_default: false}
