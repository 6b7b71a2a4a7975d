"""The client routes that the layers below `apis` must know. A record names its protocol by one of these."""

CHAT = "/v1/chat/completions"
COMPLETIONS = "/v1/completions"
RESPONSES = "/v1/responses"
MESSAGES = "/v1/messages"
EMBEDDINGS = "/v1/embeddings"

# Each protocol that generates an answer, and what its answers have before the exchange's id.
ID_PREFIXES = {CHAT: "chatcmpl-", COMPLETIONS: "cmpl-", RESPONSES: "resp_", MESSAGES: "msg_"}
GENERATION = frozenset(ID_PREFIXES)
