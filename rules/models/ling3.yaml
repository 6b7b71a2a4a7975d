# Its <arg_key> calls are among the generic formats.
pack: ling3
match: ["ling-3.*", "*/ling-3.*"]
end_tokens: <|role_end|>
reasoning: {shown_again: true, opened_by_template: true, switch: enable_thinking}
