pack: qwen3
extends: qwen
match: "*qwen3*"
reasoning: {shown_again: true, thinks: true, switch: enable_thinking}
sampling: {temperature: 0.6, top_p: 0.95, top_k: 20}
