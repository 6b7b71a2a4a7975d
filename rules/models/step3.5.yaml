# Its <function=…> calls are among the generic formats.
pack: step3.5
match: ["*step-3.[5-9]*", "*step3.[5-9]*"]
reasoning: {shown_again: true, opened_by_template: true}
