pack: glm4.7
extends: glm4.5
match: ["*glm-4.7*", "*glm4.7*", "*glm-5*", "*glm5*"]
reasoning: {shown_again: true, opened_by_template: true}
