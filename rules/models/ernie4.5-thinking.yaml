pack: ernie4.5-thinking
match: "*ernie*4.5*thinking*"
wrappers: [<response>, </response>]
reasoning: {opened_by_template: true}
