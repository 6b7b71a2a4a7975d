# Any model whose chat template ends in <think>, so that its output has only the closing tag.
pack: open-think
match: ["*minimax-m2*", "*kimi-k2.5*"]
reasoning: {opened_by_template: true, switch: thinking}
