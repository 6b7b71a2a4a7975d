# V3.1, V3.2 and V4 think only when asked to.
pack: deepseek-v3.1
extends: deepseek
match: ["*deepseek-v3.[12]*", "*deepseek-v4*"]
reasoning: {opened_by_template: true, switch: thinking, on_by_default: false}
