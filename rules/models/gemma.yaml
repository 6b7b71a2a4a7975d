pack: gemma
match: "*gemma*"
detect: <start_of_turn>
template: {second_system: false, late_system: false, two_users: false, two_assistants: false, assistant_first: false}
end_tokens: [<eos>, <turn|>]
stop: ["<end_of_turn>\n<start_of_turn>", "<start_of_turn>user\n"]
