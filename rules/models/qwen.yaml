# Qwen 1.5 to 2.5, Hermes, and the Qwen3 models that do not think. Their formats are the generic ones.
pack: qwen
match: ["*qwen*", "*hermes*", "*qwen3*instruct*", "*qwen3*coder*", "*qwq*preview*"]
detect: <|im_start|>
stop: ["<|im_end|>\n<|im_start|>", "<|im_start|>user\n"]
fill_in: "<|fim_prefix|>{prompt}<|fim_suffix|>{suffix}<|fim_middle|>"
