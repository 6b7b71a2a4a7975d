"""Converts log-probabilities to the shape that OpenAI uses for the route."""

from samestream.core.jsonio import NO_PROBABILITY, Object, listed


def complete_for_chat(logprobs: Object) -> bool:
    """Fills in what typed clients require. Returns whether an entry lacked something."""
    logprobs.setdefault("refusal", None)
    lacking = False
    for token in listed(logprobs.setdefault("content", None), dict):
        if token.get("top_logprobs") is None:
            token["top_logprobs"] = []
            lacking = True
        for entry in (token, *listed(token["top_logprobs"], dict)):
            if entry.get("logprob") is None:  # how some servers write NaN
                entry["logprob"] = NO_PROBABILITY
                lacking = True
            if "bytes" not in entry:
                entry["bytes"] = None
                lacking = True
    return lacking


def as_completion(logprobs: Object, offset: int) -> tuple[Object, int]:
    """Converts chat log-probabilities to the completions shape. Also returns the next token's text offset."""
    shaped: Object = {"tokens": [], "token_logprobs": [], "top_logprobs": [], "text_offset": []}
    for entry in listed(logprobs["content"], dict):
        token = str(entry.get("token", ""))
        shaped["tokens"].append(token)
        shaped["token_logprobs"].append(entry.get("logprob"))
        rivals = listed(entry.get("top_logprobs"), dict)
        shaped["top_logprobs"].append({str(rival.get("token")): rival.get("logprob") for rival in rivals})
        shaped["text_offset"].append(offset)
        offset += len(token)
    return shaped, offset
