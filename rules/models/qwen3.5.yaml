# Qwen3.5 and later.
pack: qwen3.5
extends: qwen3
match: ["*qwen3.[5-9]*", "*qwen3_[5-9]*", "*qwen4[-_.:]*", "*qwen4"]
template: {second_system: false, late_system: false, no_user: false}
reasoning: {shown_again: true, opened_by_template: true}
