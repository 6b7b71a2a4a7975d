# R1 and the models distilled from it.
pack: deepseek-r1
extends: deepseek
match: ["*deepseek-r1*", "*deepseek_r1*", "*r1-distill*"]
reasoning: {opened_by_template: true}
sampling: {temperature: 0.6, top_p: 0.95}
