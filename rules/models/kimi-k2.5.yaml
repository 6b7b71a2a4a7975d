pack: kimi-k2.5
extends: kimi-k2
match: "*kimi-k2.[5-9]*"
reasoning: {shown_again: true, opened_by_template: true, switch: thinking}
