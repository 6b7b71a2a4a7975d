# Any OpenAI-compatible server. It adds no vendor parameter, and every other dialect extends it.
dialect: openai
protocol: openai
routes:
  guarded: POST /v1/*
parameters:
  temperature: {}
  seed: {}
  top_p: {neutral: 1}
  frequency_penalty: {neutral: 0}
  presence_penalty: {neutral: 0}
# Some servers name a token as their vocabulary writes it.
token_spelling: {"▁": " ", "Ġ": " ", "Ċ": "\n"}
enforces: {format: true, arguments: true}
# How servers word the refusal of a feature. They are all here, because an unknown server may be any of them.
refusals:
  no_tools: "(?i)requires --enable-auto-tool-choice|requires --tool-call-parser|does not support (tools|tool call|function call)\
    |support tool (calls|messages)|tools param requires --jinja|(tools|tool call\\w*|function calling) (is|are) not supported"
  no_tool_turns: "(?i)tool call ids? (should|must) be|tool call id was"
  no_tool_choice: "(?i)(invalid|unsupported) .{0,20}tool_choice|tool.choice.{0,80}(not supported|unsupported|must be|only)"
  no_pictures: "(?i)not a multi.?modal model|image input is not supported|does not support (image|vision|multi.?modal)\
    |at most 0 image|missing data required for image input|multimodal (is )?not supported|only supported by certain models"
  plain_schemas: "(?i)failed to (parse|compile|load) .{0,40}grammar|schema conversion failed|not supported by (xgrammar|guidance)\
    |unimplemented keys|grammar error|invalid (json schema|grammar)|failed to initialize samplers|error resolving ref\
    |unrecognized schema|pattern must start with|unable to generate parser|failed to transform json schema\
    |load model vocabulary required for format|cannot unmarshal \\w+ into go struct field.{0,80}parameters"
