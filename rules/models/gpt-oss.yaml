pack: gpt-oss
match: "*gpt-oss*"
end_tokens: [<|return|>, <|call|>]
channels: true
reasoning: {thinks: true}
