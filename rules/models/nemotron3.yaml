# Its <function=…> calls are among the generic formats.
pack: nemotron3
match: ["*nemotron-3-nano*", "*nemotron-3-super*", "*nemotron-3-ultra*"]
reasoning: {shown_again: true, opened_by_template: true, switch: enable_thinking}
