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
  no_files: "(?i)(unsupported|unknown|invalid) (chat |message )?(content part|content|part)(\\[\\]\\.| )type|invalid message format"
  no_video: "(?i)video input is not supported|does not support video|at most 0 video|not a multi.?modal model\
    |(unsupported|unknown) (chat )?(content part|content|part)(\\[\\]\\.| )type(?!: .?(\\w*audio|file))|invalid message format"
  no_audio: "(?i)audio input is not supported|does not support audio|at most 0 audio|not a multi.?modal model\
    |(unsupported|unknown) (chat )?(content part|content|part)(\\[\\]\\.| )type(?!: .?(\\w*video|file))|invalid message format"
  no_result_media: "(?i)tool.{0,40}(only supports? text|must be (a )?(string|text))|image.{0,60}only .{0,40}\\buser\\b\
    |failed to apply prompt replacement|number of bitmaps"
  plain_pictures: "(?i)failed to (load|decode|process) image|cannot identify image|(unsupported|invalid) image|image: unknown format"
  no_prefill: "(?i)continuing a final message|continue_final_message"
  plain_schemas: "(?i)failed to (parse|compile|load) .{0,40}grammar|schema conversion failed|not supported by (xgrammar|guidance)\
    |unimplemented keys|grammar error|invalid (json schema|grammar)|failed to initialize samplers|error resolving ref\
    |unrecognized schema|pattern must start with|unable to generate parser|failed to transform json schema\
    |load model vocabulary required for format|cannot unmarshal \\w+ into go struct field.{0,80}parameters"
