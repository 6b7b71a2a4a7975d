"""Gives log-probabilities the shape that OpenAI uses for the route, and leaves out those of withheld text."""

import contextlib
import itertools

from samestream.core.events import merged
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


class HeldLogprobs:
    """The log-probabilities of text that the stages hold back, and may never pass on."""

    def __init__(self) -> None:
        self._logprobs: Object | None = None
        self._thought: list[str] = []  # this and `_content` are what has been passed on meanwhile
        self._content: list[str] = []

    def hold(self, logprobs: Object | None, thoughts: list[str], contents: list[str]) -> None:
        self._logprobs = merged(self._logprobs, logprobs, (list,))
        self._thought += thoughts
        self._content += contents

    def release(self, only_shown: bool) -> Object | None:
        """With `only_shown`, some of the text was dropped."""
        logprobs = self._logprobs
        if logprobs and only_shown:
            entries = listed(logprobs.get("content"), dict)
            shown = _spelling(entries, "".join(self._thought), "".join(self._content))
            logprobs = logprobs | {"content": shown} if shown else None
        self._logprobs = None
        self._thought.clear()
        self._content.clear()
        return logprobs


def _spelling(entries: list[Object], thought: str, content: str) -> list[Object]:
    """The entries whose tokens spell these texts. The thought comes first in an answer, and the content last."""
    tokens = list(map(_bytes_of, entries))
    spelled = b"".join(tokens)
    texts = [text.encode(errors="replace") for text in (thought, content)]
    starts = (spelled.find(texts[0]), spelled.rfind(texts[1]))
    if content and starts[1] < 0:  # this server spells its tokens in another way
        return entries
    spans = [(start, start + len(text)) for start, text in zip(starts, texts, strict=True) if text and start >= 0]
    places = itertools.pairwise([0, *itertools.accumulate(map(len, tokens))])
    return [
        entry
        for entry, (begins, ends) in zip(entries, places, strict=True)
        if any(begins < end and start < ends for start, end in spans)
    ]


def _bytes_of(entry: Object) -> bytes:
    """A token that ends inside a character has its true text only in `bytes`."""
    with contextlib.suppress(ValueError):
        if data := bytes(listed(entry.get("bytes"), int)):
            return data
    return str(entry.get("token", "")).encode(errors="replace")
