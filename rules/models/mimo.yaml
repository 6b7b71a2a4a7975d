# Its <function=…> calls are among the generic formats.
pack: mimo
match: "*mimo-v2*"
reasoning: {shown_again: true, thinks: true, switch: enable_thinking}
