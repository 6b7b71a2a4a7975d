# Any OpenAI-compatible server. It adds no vendor parameter, and every other dialect extends it.
dialect: openai
protocol: openai
parameters:
  temperature: {}
  seed: {}
  top_p: {neutral: 1}
  frequency_penalty: {neutral: 0}
  presence_penalty: {neutral: 0}
# Some servers name a token as their vocabulary writes it.
token_spelling: {"▁": " ", "Ġ": " ", "Ċ": "\n"}
