# V3.1 and V3.2 think only when asked to.
pack: deepseek-v3.1
extends: deepseek
match: "*deepseek-v3.[12]*"
reasoning: {opened_by_template: true, switch: thinking, on_by_default: false}
