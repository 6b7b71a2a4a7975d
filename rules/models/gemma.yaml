pack: gemma
match: "*gemma*"
end_tokens: [<eos>, <turn|>]
stop: ["<end_of_turn>\n<start_of_turn>", "<start_of_turn>user"]
