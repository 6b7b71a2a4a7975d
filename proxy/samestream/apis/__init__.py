"""Client protocols: a request in, an answer out."""

from samestream.apis import messages, openai, responses

APIS = {api.path: api for api in (openai.CHAT, openai.COMPLETIONS, responses.API, messages.API)}
