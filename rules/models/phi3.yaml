pack: phi3
match: ["*phi-3*", "*phi3*"]
stop: ["<|end|>\n<|user|>", "<|end|><|user|>"]
