# Its <arg_key> calls are among the generic formats.
pack: glm4.5
match: ["*glm-4.[56]*", "*glm4.[56]*"]
detect: ["[gMASK]", <arg_key>]
end_tokens: [<|user|>, <|observation|>]
stop: "<|user|>\n"
reasoning: {shown_again: true, thinks: true, switch: enable_thinking}
