pack: qwen3.5
extends: qwen3
match: ["*qwen3.5*", "*qwen3_5*"]
reasoning: {opened_by_template: true}
