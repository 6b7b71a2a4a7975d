pack: gpt-oss
match: "*gpt-oss*"
detect: [<|start|>, <|message|>]
template: {second_system: false, late_system: false}
end_tokens: [<|return|>, <|call|>]
channels: true
reasoning: {shown_again: true, thinks: true, efforts: [low, medium, high]}
