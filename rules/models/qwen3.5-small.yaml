# The smallest models think only when asked to.
pack: qwen3.5-small
extends: qwen3.5
match: ["*qwen3.5[-:_]0.8b*", "*qwen3.5[-:_]2b*"]
reasoning: {on_by_default: false}
