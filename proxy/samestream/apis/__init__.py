"""Client protocols: a request in, an answer out."""

from samestream.apis import openai

APIS = {api.path: api for api in (openai.CHAT, openai.COMPLETIONS)}
