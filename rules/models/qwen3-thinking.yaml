pack: qwen3-thinking
extends: qwen3
match: ["*qwen3*thinking*", "*qwq*"]
reasoning: {shown_again: true, opened_by_template: true, switch: ""}
