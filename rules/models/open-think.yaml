# Any model whose chat template ends in <think>, so that its output has only the closing tag.
pack: open-think
reasoning: {opened_by_template: true, switch: thinking}
